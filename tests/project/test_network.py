"""The `network` key."""

import pytest

from hotplate.model.errors import SetupError
from hotplate.model.function import Code
from hotplate.model.network import Destination, Network
from hotplate.project.load import LoadContext, load_project
from tests.support.files import write_files


@pytest.fixture
def load(tmp_path):
    def load(network):
        config = f"functions:\n  f:\n    network: {network}\n"
        write_files(tmp_path, {"f.py": "def handler(request): pass", "hotplate.yaml": config})
        [function] = load_project(tmp_path, LoadContext(lambda _: Code("", ""), {})).functions
        return function

    return load


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("API.Example.com.", "api.example.com"),
        (" db.internal : 5432 ", "db.internal:5432"),
        ("*.example.org:8000-8100", "*.example.org:8000-8100"),
        ("bücher.example", "xn--bcher-kva.example"),
        ("10.0.0.0/255.0.0.0", "10.0.0.0/8"),
        ("10.1.2.3/32:80", "10.1.2.3:80"),
        ("2001:DB8::/32", "2001:db8::/32"),
        ("[2001:db8:0::1]:443", "[2001:db8::1]:443"),
        ("[::ffff:10.0.0.1]", "10.0.0.1"),
        ("Public:443", "public:443"),
    ],
)
def test_a_destination_has_one_spelling_which_reads_back(written, meant):
    assert str(Destination.parse(written)) == meant
    assert Destination.parse(meant) == Destination.parse(written)


def test_the_words(load):
    assert [load(each).network for each in ("outbound", "Public", "none")] == [
        *(Network.OUTBOUND, Network.PUBLIC, Network.NONE)
    ]


def test_lists_that_mean_the_same_share_a_pool_and_a_revision(load):
    one = load("{allow: [b.example, 'db:5432', B.example]}")
    other = load("\n      allow:\n        - db: 5432\n        - b.example")
    assert one.network.value == "{allow: [b.example, db:5432]}"
    assert (one.template(), one.revision) == (other.template(), other.revision)
    assert load("{allow: b.example}").revision != one.revision


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ("[a.example]", "belongs under `allow`"),
        ("{alow: [a.example]}", "nearest valid key is 'allow'"),
        ("{allow: []}", "write `network: none`"),
        ("{allow: [none]}", "a value of `network` itself"),
        ("{allow: [a.example, *.example.org]}", "quote a value"),
        ("\n      allow:\n        - *.example.org", "quote a value"),
        ("{allow: ['https://a.example/x']}", "is a URL"),
        ("{allow: ['a.example/x']}", "expected a name or a range"),
        ("{allow: ['a.example, b.example']}", "expected a name or a range"),
        ("{allow: ['*:443']}", "write `public`"),
        ("{allow: ['a.*.example']}", "expected a name or a range"),
        ("{allow: ['a.example:0']}", "a port from 1 to 65535"),
        ("{allow: ['a.example:90-80']}", "a port from 1 to 65535"),
        ("{allow: ['a.example:https']}", "a port from 1 to 65535"),
        ("{allow: [10.1.2.3/8]}", "10.1.2.3 alone, or the range 10.0.0.0/8"),
        ("{allow: [10.0.0.256]}", "an address or a range"),
        ("{allow: [010.0.0.1]}", "an address or a range"),
        ("{allow: [443]}", "an address or a range"),
        pytest.param(f"{{allow: [{'a, ' * 1001}]}}", "at most 1,000", id="long"),
    ],
)
def test_a_mistake_is_explained(load, network, message):
    with pytest.raises(SetupError, match=f"(?s)hotplate.yaml.*{message}"):
        load(network)
