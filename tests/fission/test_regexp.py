"""Go's regular expressions, held to RE2, which has the same syntax and the same matches."""

import asyncio
import random
import sys

import pytest
import re2
from hypothesis import given, settings
from hypothesis import strategies as st

from hotplate.fronts.fission.router.regexp import Regexp, RegexpSet, at_once, gradually
from tests.support.fission import PYTHON, Fission, environment, function, package, trigger

QUIET = re2.Options()
QUIET.log_errors = False
SYNTAX = r"""
    (?: (?i) (?s) (?m) (?U) (?i: (?-i) (?= (?P<x> [^ {2} {1,2} {2,} {,2} {0} *? +? ??
    \d \D \w \W \s \b \B \A \z \Z \1 \. \/ \n \x41 \x{e9} \101 \Qa.\E \y
    \pL \PL \p{Lu} \p{Greek} \p{^Greek} \p{None} [:alpha:] [[:upper:]] [[:^digit:]] a-z
"""
PIECES = [*"abK/é.^$|()*+?[]-{}\n", *SYNTAX.split()]
TEXTS = st.text("abAkK\N{KELVIN SIGN}/éÉλ1\N{ARABIC-INDIC DIGIT ONE}. \n\v-", max_size=6)


def groups(pattern, text):
    return at_once(Regexp(pattern).groups(text))


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), max_size=6).map("".join), st.lists(TEXTS, max_size=4))
def test_what_is_refused_and_what_matches_is_as_in_re2(pattern, texts):
    try:
        theirs = re2.compile(pattern, QUIET)
    except re2.error:
        with pytest.raises(ValueError, match=r"\w"):
            Regexp(pattern)
        return
    several = RegexpSet([Regexp("never"), Regexp(pattern)])
    for text in texts:
        is_match = bool(theirs.match(text))
        assert (groups(pattern, text) is not None) == is_match
        assert at_once(several.matching(text)) == ({1} if is_match else set())


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        ("(?P<x>a|ab)(?P<y>.*)", "abc", {"x": "a", "y": "bc"}),
        ("(?P<x>.*)/(?P<y>.*)", "a/b/c", {"x": "a/b", "y": "c"}),
        ("(?U)(?P<x>.*)/(?P<y>.*)$", "a/b/c", {"x": "a", "y": "b/c"}),
        ("(?P<x>a)|(?<y>b)", "b", {"x": "", "y": "b"}),
        ("(?P<x>(|a)*)", "aa", {"x": ""}),
        ("(?P<x>[ab]){2,3}", "abab", {"x": "a"}),
        ("(?P<x>(.*?|/)+)(?P<y>(.$)*?)$", "/a", {"x": "/", "y": "a"}),
        ("a$", "a\n", None),
        (r"\d", "\N{ARABIC-INDIC DIGIT ONE}", None),
        ("(?i)i", "\N{LATIN SMALL LETTER DOTLESS I}", None),
    ],
)
def test_the_match_is_the_one_that_go_prefers(pattern, text, expected):
    assert groups(pattern, text) == expected


@pytest.mark.parametrize(
    "pattern", ["a{1001}", "(a{50}){50}", "a{2,1}", "a{1000}" * 11, "(" * 500 + ")" * 500, r"\C"]
)
def test_a_pattern_that_is_too_large_or_is_not_go_s_is_refused(pattern):
    with pytest.raises(ValueError, match=r"\w"):
        Regexp(pattern)


async def test_others_get_turns_during_a_long_match_and_a_set_forgets_what_it_cannot_hold():
    pattern, turns = Regexp("(?P<x>[ab]*)a[ab]{100}$"), 0
    text = "".join(random.Random(1).choices("ab", k=1000)) + "a" + "b" * 100
    several = RegexpSet([pattern])
    for steps, expected in (
        (several.matching(text), {0}),
        (pattern.groups(text), {"x": text[:1000]}),
    ):
        match, turns = asyncio.create_task(gradually(steps)), 0
        while not match.done():
            turns += 1
            await asyncio.sleep(0)
        assert (match.result(), turns > 5) == (expected, True)
    assert len(several._places) < 500


def test_fission_serves_patterns_without_the_extras(tmp_path):
    resources = [
        environment("env", PYTHON),
        package("f", "from flask import request\ndef main(): return dict(request.headers)"),
        function("f"),
        trigger("greek", "f", relativeurl=r"/w/{word:\p{Greek}+}"),
        trigger("nested", "f", relativeurl="/n/{x:(a+)+b}"),
    ]
    absent = dict.fromkeys(["re2", "grpc", "kubernetes_asyncio", "cryptography", "starlark"])
    program = f"import sys; sys.modules |= {absent}; from hotplate.cli.main import main; main()"
    with Fission(tmp_path, resources, command=(sys.executable, "-c", program)) as router:
        assert router.request("/n/aab").json()["X-Fission-Params-X"] == "aab"
        statuses = [
            router.request(path).status for path in ("/w/%CE%BB", "/w/l", "/n/" + "a" * 4000)
        ]
        assert statuses == [200, 404, 404]
