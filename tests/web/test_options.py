"""The keys `cors`, `static` and `background`, as they are read."""

import pytest
import yaml

from hotplate.model.errors import SetupError
from hotplate.model.function import Code
from hotplate.model.web import Background, CorsPolicy, StaticFolder, WebOptions
from hotplate.project.load import LoadContext, load_project
from hotplate.project.web import web_settings
from tests.support.files import write_files


@pytest.fixture
def load(tmp_path):
    def function(keys, top=""):
        config = f"{top}\nfunctions:\n  f: {{{keys}}}\n"
        files = {"f.py": "def handler(request): pass", "public/a": "", "media/a": ""}
        write_files(tmp_path, files | {"hotplate.yaml": config})
        return load_project(tmp_path, LoadContext(lambda _: Code("digest", ""))).functions[0]

    return function


@pytest.mark.parametrize(
    ("typed", "origins"),
    [
        ("{origins: ['HTTPS://App.Example:443/']}", ("https://app.example",)),
        ("['http://localhost:*', 'http://[::1]:81']", ("http://localhost:*", "http://[::1]:81")),
        ("'https://*.a.example, tauri://localhost'", ("https://*.a.example", "tauri://localhost")),
        ("'*'", ("*",)),
    ],
)
def test_origins_are_spelled_as_a_browser_sends_them(load, typed, origins):
    assert load(f"cors: {typed}").web.cors == CorsPolicy(origins)


def test_the_keys_are_no_part_of_a_revision_and_read_back_as_they_are_shown(load):
    cors = "{origins: 'https://a.example', methods: [put], credentials: yes, max_age: 1h}"
    function = load(f"cors: {cors}, static: {{/: ./public/, /m/: media}}, background: never")
    policy = CorsPolicy(("https://a.example",), ("PUT",), credentials=True, max_age=3600)
    folders = StaticFolder("/m", "media"), StaticFolder("", "public")
    assert function.web == WebOptions(policy, folders, Background.NEVER)
    assert function.revision == load("").revision
    shown = web_settings(function.web) | {"background": "never"}
    assert load(yaml.safe_dump(shown, default_flow_style=True).strip()[1:-1]).web == function.web


def test_a_function_can_turn_the_defaults_off(load):
    defaults = "defaults: {cors: '*', static: {/: public}}"
    assert load("", defaults).web.cors
    assert load("cors: false, static: {}", defaults).web == WebOptions()
    assert load("image: busybox", defaults).web.static == ()


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ("cors: true", "name the origins"),
        ("cors: {credentials: true}", "name the origins"),
        ("cors: [app.example]", "like https://app.example"),
        ("cors: ['https://app.example/login']", "with no path"),
        ("cors: ['https://app*.example']", "with no path"),
        ("cors: ['https://bücher.example']", "Punycode"),
        ("cors: {origin: '*'}", "origins"),
        ("cors: {origins: '*', credentials: true}", "any site"),
        ("cors: {origins: 'https://a', credentials: true, expose: '*'}", "name the headers"),
        ('cors: {origins: "*", headers: ["a\\r\\nb: c"]}', "cannot be the name"),
        ("cors: {origins: '*', max_age: soon}", "max_age"),
        ("static: public", "like {/static/: staticfiles/}"),
        ("static: {static: public}", "like /static/"),
        ("static: {/a/../b: public}", "like /static/"),
        ("static: {/s/: ../public}", "within the function's source"),
        ("static: {/s/: /etc}", "within the function's source"),
        ("static: {/s/: public, /s: media}", "two folders"),
        ("static: {/s/: public}, image: busybox", "an image has none"),
        ("static: {/m/: media/a}, mounts: {media/: data/media/}", "Have the app serve"),
        ("background: sometimes", "allow or always or never"),
    ],
)
def test_a_mistake_is_named_with_its_line(load, keys, advice):
    with pytest.raises(SetupError, match=r"hotplate\.yaml.*3") as caught:
        load(keys, "volumes: {data: {}}")
    assert advice in str(caught.value)
