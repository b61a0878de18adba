import base64
import html
import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hotplate.engine.redaction import MASK, Redactor

SPELLINGS = {
    "json": json.dumps,
    "json without escapes": lambda text: json.dumps(text, ensure_ascii=False),
    "json in json": lambda text: json.dumps(json.dumps(text, ensure_ascii=False)),
    "repr": repr,
    "repr among quotes": lambda text: repr(f"'{text}\""),
    "repr in json": lambda text: json.dumps(repr(text)),
    "ascii": ascii,
    "bytes": lambda text: repr(text.encode()),
    "path": quote,
    "query": quote_plus,
    "html": html.escape,
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@settings(max_examples=30)
@given(st.text("'\"\\/<& \té😀\u202e", max_size=8))
def test_a_secret_is_hidden_however_it_is_quoted(spelling, middle):
    secret = f"hunter{middle}two"
    shown = Redactor([secret]).text(SPELLINGS[spelling](secret))
    assert (MASK in shown, "hunter" in shown, "two" in shown) == (True, False, False)


def test_base64_is_hidden_unless_it_is_short_enough_to_be_anything():
    redactor = Redactor(["long enough", "1"])
    assert redactor.text(base64.b64encode(b"long enough").decode()) == f"{MASK}="
    assert redactor.text("MQTT") == "MQTT"
