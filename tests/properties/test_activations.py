"""OpenWhisk's activation messages, and the parameters in them."""

import base64
import contextlib
import json

import msgspec
import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from hypothesis import given
from hypothesis import strategies as st

from hotplate.fronts.openwhisk.dialects import DIALECTS
from hotplate.fronts.openwhisk.message import Parameters, Undecryptable, parse_message
from tests.openwhisk.test_parts import JSON, MESSAGE
from tests.properties.damage import damaged

KEYS = {"aes-128": bytes(16)}
NAMES = st.sampled_from(["a", "b", "é", '"'])
DIALECT = st.sampled_from(list(DIALECTS.values()))


def locked(value):
    nonce = bytes(12)
    sealed = AESGCM(KEYS["aes-128"]).encrypt(nonce, json.dumps(value).encode(), None)
    return len(nonce).to_bytes(4) + nonce + sealed


def message(content, for_init=(), for_locking=(), lock=locked):
    sealed = {n: base64.b64encode(lock(content[n])).decode() for n in for_locking if n in content}
    more = {
        "content": content | sealed,
        "initArgs": sorted(for_init),
        "lockedArgs": dict.fromkeys(sorted(for_locking), "aes-128"),
    }
    return json.dumps(MESSAGE | more).encode()


def values(data, dialect):
    parameters = Parameters.of(parse_message(data), dialect, KEYS)
    return json.loads(msgspec.json.encode([parameters.for_run, parameters.for_init]))


@given(st.dictionaries(NAMES, JSON), st.sets(NAMES), st.sets(NAMES), DIALECT)
def test_each_parameter_arrives_once_and_unlocked(content, for_init, for_locking, dialect):
    run, init = values(message(content, for_init, for_locking), dialect)
    assert init == {name: value for name, value in content.items() if name in for_init}
    assert run == {name: value for name, value in content.items() if name not in for_init}


@given(damaged(st.just(locked("secret"))).filter(locked("secret").__ne__), DIALECT)
def test_a_locked_parameter_that_was_changed_is_refused(sealed, dialect):
    with pytest.raises(Undecryptable):
        values(message({"a": None}, (), "a", lambda _: sealed), dialect)


@given(damaged(st.just(message({"a": 1, "b": [2]}, "a", "b"))), DIALECT)
def test_a_damaged_message_is_refused_or_has_a_usable_id(data, dialect):
    try:
        parsed = parse_message(data)
    except ValueError:
        return
    assert not set(parsed.activation_id) & set("/\r\n ")
    with contextlib.suppress(Undecryptable):
        assert Parameters.of(parsed, dialect, KEYS).for_init.keys() <= set(parsed.init_args or ())
