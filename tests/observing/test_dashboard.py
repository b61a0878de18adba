"""The dashboard, in Chromium."""

import re
import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from bench import dashboard as benchmark
from tests.observing.conftest import MARKUP
from tests.support.marks import needs_program
from tests.support.waiting import TIMEOUT

pytestmark = needs_program("chromium")

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
TAGS = MARKUP.partition("\x1b")[0]


@pytest.fixture(scope="module")
def context():
    expect.set_options(timeout=TIMEOUT * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        yield browser.new_context()


@pytest.fixture
def blank(context, server):
    """Whatever a test does, the page must not fail, break its policy, or go to another host."""
    with context.new_page() as page:
        page.asked, faults = [], []
        page.on("request", lambda request: page.asked.append(request.url))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Failed to load" in said.text or faults.append(said.text))
        yield page
        assert (faults, context.cookies()) == ([], [])
        assert all(url.startswith(server.admin_url) for url in page.asked)


@pytest.fixture
def page(blank, server):
    blank.goto(f"{server.admin_url}/#token={server.token}")
    expect(blank.get_by_role("status")).to_have_text("Live")
    return blank


def test_signing_in_by_the_form_and_by_the_commands_address(blank, server):
    page = blank
    policy = page.goto(server.admin_url).headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    for token, answer in (("wrong é", "does not accept"), (f" {server.token} ", "All functions")):
        page.get_by_label("Admin token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_text(answer)).to_be_visible()
    with page.expect_navigation():
        page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Admin token")).to_be_focused()
    page.goto(server.cli("dashboard").out.strip())
    expect(page.get_by_text("All functions")).to_be_visible()
    assert page.url == f"{server.admin_url}/"
    page.reload()
    expect(page.get_by_text("All functions")).to_be_visible()
    assert server.token not in server.log + str(page.asked) + str(
        page.evaluate("({...localStorage})")
    )


def test_the_keyboard_finds_why_a_call_failed_and_output_stays_text(page):
    expect(page.locator("#functions")).to_contain_text("1\u201310 of 26")
    expect(page.locator("#memory")).to_contain_text("of a budget of 4 GiB")
    page.keyboard.type("/fai")
    expect(page.locator("#functions tbody tr")).to_have_count(1)
    for _ in range(2):
        page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("All functions / fails")
    expect(page.get_by_role("figure", name="Errors")).to_contain_text("100%2 errors")
    assert re.search(r"\d", page.locator(".chart .line.run").first.get_attribute("d"))
    page.locator("#calls tbody a").first.focus()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    call = page.get_by_role("dialog")
    expect(call).to_contain_text(f"The function's fault. ValueError: {TAGS}")
    expect(call.locator("pre")).to_contain_text("Traceback")
    expect(call.locator("samp").first).to_contain_text(TAGS)
    page.keyboard.press("Escape")
    expect(page.locator("#calls tbody a").last).to_be_focused()
    page.get_by_role("link", name="Logs").press("Enter")
    expect(page.locator("#calls samp").first).to_contain_text(TAGS)
    assert page.locator("main img, dialog img, b").count() == 0


def test_a_bar_shows_where_the_time_went_on_any_screen(page, server):
    [call] = server.api("calls?function=slow")
    share = call["running"] / (call["queued"] + call["starting"] + call["running"])
    page.goto(f"{server.admin_url}/#function=slow&show=slowest")
    expect(page.locator("#calls tbody tr")).to_have_count(1)
    for width in (1280, 700, 320):
        page.set_viewport_size({"width": width, "height": 800})
        bar, run = (page.locator(f"#calls .bar{part}").bounding_box() for part in ("", " .run"))
        assert run["width"] / bar["width"] == pytest.approx(share, abs=0.02)
        assert page.evaluate("document.documentElement.scrollWidth") == width
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(17, 18, 20)")
    page.get_by_role("button", name="Theme").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 245, 243)")


def test_the_form_calls_a_function_and_keeps_the_token_from_it(page):
    def send(**fields):
        for name, value in fields.items():
            page.locator(f"#request [name={name}]").fill(value)
        page.keyboard.press("Control+Enter")
        return expect(page.locator("#reply"))

    page.keyboard.press("c")
    send(target="echo", path="/a?q=1", body=TAGS).to_contain_text(f"POST /a 1 None {TAGS}")
    expect(page.locator("#reply .waterfall")).to_be_visible()
    send(headers="Authorization: Own key", body="é").to_contain_text("1 Own key é")
    send(headers="no colon").to_contain_text("Write each header as Name: value")
    send(headers="", path="/../../status").to_contain_text("must stay within the function")
    send(target="absent", path="").to_contain_text("there is no function named 'absent'")
    send(target="redirects").to_contain_text("not followed")
    send(target="drips").to_contain_text("drip drip")
    page.get_by_role("button", name="Cancel the call").click()
    expect(page.locator("#reply")).to_contain_text(re.compile("drip .*was cancelled", re.DOTALL))
    assert page.locator("dialog img").count() == 0


def test_it_polls_as_the_benchmark_does_and_says_when_it_cannot(blank, context, server, request):
    page = blank
    request.addfinalizer(context.clock.resume)
    page.clock.install(time=0)
    page.clock.pause_at(1000)
    page.goto(f"{server.admin_url}/#token={server.token}")
    state = page.get_by_role("status")
    expect(state).to_have_text("Live")
    page.asked.clear()
    page.context.set_offline(True)
    page.clock.run_for(int(benchmark.EVERY * 1000) - 1)
    assert page.asked == []
    page.clock.run_for(1)
    expect(state).to_have_text("Disconnected")
    asked = ["{0.path}?{0.query}".format(urlsplit(url)) for url in page.asked]
    assert sorted(asked) == sorted(benchmark.REQUESTS)
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    expect(page.locator("#functions")).to_contain_text("echo")
    page.context.set_offline(False)
    page.clock.run_for(int(benchmark.EVERY * 1000))
    expect(state).to_have_text("Live")
    page.goto(f"{server.admin_url}/#function=gone&search=gone&call=none")
    for words in ("No function matches", "No calls yet", "no function of this name", "no record"):
        expect(page.get_by_text(words)).to_be_visible()


def test_the_rest_goes_on_while_the_list_of_calls_is_not_stored(page):
    away = {"detail": "the database cannot be reached"}
    page.route("**/overview/calls?*", lambda route: route.fulfill(status=503, json=away))
    expect(page.locator("#calls")).to_have_text(away["detail"])
    expect(page.get_by_role("status")).to_have_text("Live")
    page.unroute("**/overview/calls?*")
    expect(page.locator("#calls table")).to_be_visible()
