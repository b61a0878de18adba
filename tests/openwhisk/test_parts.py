"""What needs no service: settings, messages, replies and logs."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotplate.clients.openwhisk import Answer, Run
from hotplate.fronts.openwhisk.actions import Action, Actions, Document, Exec
from hotplate.fronts.openwhisk.dialects import APACHE, DIGITALOCEAN
from hotplate.fronts.openwhisk.manifest import Manifest
from hotplate.fronts.openwhisk.message import parse_message
from hotplate.fronts.openwhisk.metrics import WhiskMetrics
from hotplate.fronts.openwhisk.responses import of_answer, of_failure
from hotplate.fronts.openwhisk.settings import Variables, read_settings
from hotplate.model.errors import CallError, ImagePullError, NoExecutableError, Reason, SetupError
from hotplate.runtimes.openwhisk.logs import MARKER, Lines
from tests.support.openwhisk import W

INVALID = "The action did not produce a valid JSON or JSON Array response"
LOST = "The function did not produce a valid response and exited unexpectedly."
MENDED = {"a": "\ufffd \U0001f600\ufffd \\ud83d"}


def settings(dialect, variables):
    return read_settings(Variables(dialect, variables, {}), 0)


def test_each_dialect_reads_its_own_variables():
    variables = {
        "USER_MEMORY": "2GiB",
        "COUCH_URL": "http://me:p%40ss@couch:5984/",
        "KAFKA_HOSTS": "kafka:9093",
        f"{W}containerPool_userMemory": "512m",
        f"{W}concurrencyLimit_max": "10",
        f"{W}containerProxy_timeouts_pauseGrace": "50 milliseconds",
        f"{W}containerFactory_containerArgs_extraEnvVars_0": "A=b=c",
        "WHISK_API_HOST_NAME": "api",
    }
    apache, go = settings(APACHE, variables), settings(DIGITALOCEAN, variables)
    assert (apache.user_memory, apache.capacity, apache.pause_grace, apache.couch) == (
        2**29,
        20,
        0.05,
        None,
    )
    assert {("A", "b=c"), ("__OW_API_HOST", "https://api:443")} <= set(apache.action_variables)
    assert (go.user_memory, go.capacity, go.couch.url, go.couch.login) == (
        2**31,
        16,
        "http://couch:5984",
        ("me", "p@ss"),
    )
    assert (apache.kafka.uses_tls, go.kafka.uses_tls) == (False, True)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("USER_MEMORY", "lots"),
        ("RUNTIMES_MANIFEST", "{"),
        ("ENCRYPTION_KEYS", '{"a": "aHVudGVyMg=="}'),
        ("ENCRYPTION_KEYS", "[]"),
        ("USER_MEMORY", "2048"),
        (f"{W}memory_min", "1g"),
        (f"{W}containerFactory_runtimesRegistry_url", "https://r.test"),
    ],
)
def test_a_bad_variable_is_named(name, value):
    with pytest.raises(SetupError, match=name) as raised:
        settings(APACHE if name.startswith(W) else DIGITALOCEAN, {name: value})
    assert "aHVu" not in str(raised.value)


def test_apache_s_variables_are_read_as_its_start_script_and_hocon_do():
    found = settings(
        APACHE,
        {
            "KAFKA_HOSTS": "kafka:9092",
            "SECRET": "hunter2",
            f"{W}couchdb_host": "couch",
            f"{W}couchdb_username": "$NOBODY",
            f"{W}couchdb_password": "$SECRET",
            f"{W}containerPool_userMemory": "1.5 g",
            f"{W}activation_payload_max": "5242880",
            f"{W}timeLimit_max": "600000",
            f"{W}containerFactory_containerArgs_dnsServers_0": "192.0.2.1",
            f"{W}containerFactory_containerArgs_dnsServers_2": "192.0.2.2",
            f"{W}spi_ArtifactStoreProvider": "Mongo",
            f"{W}memory_std": "",
        },
    )
    assert (found.couch.login, found.user_memory) == (("$NOBODY", "hunter2"), 1536 * 2**20)
    assert (found.kafka.largest_message, found.ranges["timeout"]) == (
        5242880 + 6068,
        (100, 600_000),
    )
    assert found.ignored == (
        f"{W}containerFactory_containerArgs_dnsServers_2",
        f"{W}spi_ArtifactStoreProvider",
    )


@pytest.mark.parametrize(
    ("image", "is_blackbox", "expected"),
    [
        ("p/n:1", False, "own.test/p/n:1"),
        ("p/n:1", True, "users.test/mirror/p/n:1"),
        ("p/skeleton:latest", True, "own.test/p/skeleton:latest"),
        ("r.test/n", False, "r.test/n"),
        ("docker.io/p/n", True, "docker.io/p/n"),
    ],
)
def test_an_image_that_names_no_registry_comes_from_the_configured_one(
    image, is_blackbox, expected
):
    variables = {
        "RUNTIMES_MANIFEST": '{"blackboxes": [{"prefix": "p", "name": "skeleton"}]}',
        f"{W}containerFactory_runtimesRegistry_url": "own.test",
        f"{W}containerFactory_userImagesRegistry_url": "users.test/mirror/",
    }
    assert settings(APACHE, variables).manifest.located(image, is_blackbox=is_blackbox) == expected


async def test_another_revision_is_not_cached_in_place_of_the_one_asked_for():
    class Lagging:
        revisions = iter(["1-a", "2-b"])

        async def action(self, action_id, revision):
            return Action.of(action_id, Document(Exec("k"), "n", revision=next(self.revisions)), "")

    actions = Actions(Lagging(), WhiskMetrics())
    assert [(await actions.get("n", "2-b")).revision for _ in range(3)] == ["1-a", "2-b", "2-b"]


def test_a_manifest_gives_images_and_defaults():
    image = {"registry": "r.test/", "prefix": "p", "name": "n", "tag": "1"}
    kinds = [
        {"kind": "a:1", "image": image},
        {"kind": "a:2", "image": {"name": "two"}, "default": True},
    ]
    found = Manifest.parse(
        json.dumps({"runtimes": {"a": kinds, "b": [kinds[0] | {"kind": "b:1"}]}})
    ).kinds
    assert {name: str(each.image) for name, each in found.items()} == {
        "a:1": "r.test/p/n:1",
        "a:2": "two",
        "a:default": "two",
        "b:1": "r.test/p/n:1",
        "b:default": "r.test/p/n:1",
    }
    with pytest.raises(ValueError, match="more than one default"):
        Manifest.parse(json.dumps({"runtimes": {"a": [kinds[1]] * 2}}))


@pytest.mark.parametrize(
    ("status", "body", "apache", "go"),
    [
        (200, '{"a": "é"}', (0, {"a": "é"}), (0, {"a": "é"})),
        (200, '{"error": 1, "b": 2}', (1, {"error": 1}), (1, {"error": 1, "b": 2})),
        (200, r'{"a": "\ud83d \ud83d\ude00\ude00 \\ud83d"}', (0, MENDED), (0, MENDED)),
        (200, "[1]", (0, [1]), (2, "The function did not produce a valid JSON response: [1]")),
        (200, "null", (2, f"{INVALID}: null"), (0, {})),
        (200, "", (2, f"{INVALID}."), (2, "The function did not produce a valid JSON response: ")),
        (
            200,
            "{",
            (2, f"{INVALID}: {{"),
            (2, "The function did not produce a valid JSON response: {"),
        ),
        (502, '{"error": "why"}', (2, "why"), (2, "why")),
        (502, '{"error": {"a": 1}}', (2, {"error": {"a": 1}}), (2, LOST)),
        (500, "oops", (2, f"{INVALID}: oops"), (2, LOST)),
    ],
)
def test_a_reply_is_judged_as_its_dialect_would(status, body, apache, go):
    run = Run(None, None, 1, 1, 100, None, None, run_began=1.0)
    for dialect, (code, result) in ((APACHE, apache), (DIGITALOCEAN, go)):
        response = of_answer(Answer(status, body.encode(), len(body.encode())), run, dialect, 10)
        expected = {"error": result} if isinstance(result, str) else result
        assert (response.status, json.loads(bytes(response.result))) == (code, expected)


@pytest.mark.parametrize(
    ("kind", "image", "status", "text"),
    [
        (ImagePullError, "i", 2, "Failed to pull container image 'i'."),
        (NoExecutableError, "i", 2, "executable file not found in image i"),
        (ImagePullError, None, 3, APACHE.texts.not_provisioned),
        (CallError, "i", 3, APACHE.texts.not_provisioned),
    ],
)
def test_a_failed_start_is_judged_by_its_type_and_not_its_words(kind, image, status, text):
    error = kind(Reason.START_FAILED, "pulling something that was not found")
    action = Action.of("n", Document(Exec("blackbox" if image else "k", image=image), "n"), "")
    response = of_failure(error, Run(None, None, 1, 1, 100, None, None), action, APACHE)
    assert (response.status, response.error) == (status, text)


@given(
    st.lists(st.sampled_from([b"a", b"\n", b"\xff", MARKER + b"\n"])).map(b"".join),
    st.integers(1, 50),
)
def test_lines_and_markers_do_not_depend_on_how_output_is_cut(data, step):
    def emitted(size):
        texts = []
        lines = Lines(lambda _, text: texts.append(text))
        for start in range(0, len(data), size):
            lines.write("stdout", data[start : start + size])
        return [line for text in texts for line in ([None] if text is None else text.split(b"\n"))]

    whole = emitted(len(data) + 1)
    assert emitted(step) == whole
    assert whole.count(None) == data.count(MARKER)
    assert not any(MARKER in line for line in filter(None, whole))


JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=4,
)
MESSAGE = {
    "transid": ["a", 1],
    "action": {"path": "p", "name": "n"},
    "user": {"namespace": {"name": "n"}},
    "activationId": "a",
}


@given(st.sampled_from([*MESSAGE, "content", "initArgs", "rootControllerIndex"]), JSON)
def test_a_message_is_read_or_refused_with_a_value_error(key, value):
    try:
        message = parse_message(json.dumps(MESSAGE | {key: value}).encode())
    except ValueError:
        return
    assert (str(message.action), message.started >= 0) == ("p/n", True)
