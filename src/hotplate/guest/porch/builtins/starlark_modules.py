"""What a Starlark script can `load`. A function raises `Declined` where Go's might differ."""

import base64
import functools
import hashlib
import itertools
import json
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import starlark
import yaml

from .document import Document, expand
from .selection import regular_expression
from .tags import Variant
from .values import WORDS, Declined, Raw, plain, typed
from .yaml_errors import explain

_ENCODINGS = {"standard": None, "standard_raw": None, "url": b"-_", "url_raw": b"-_"}
_EXACT = {"exp": (0, 1.0), "log": (1, 0.0), "sin": (0, 0.0), "cos": (0, 1.0), "tan": (0, 0.0)}
"""The one argument at which each of these is sure to round as Go's does, and its result."""
_BARE_IN_YAML = re.compile(r"(?![0-9_:.]*:[0-9_:.]*$)[\w/][\w./:@=, -]{0,100}")
_WRAPPERS = {
    # Python's results come back as lists, and Starlark's values reach Python with less detail.
    "re.findall": "lambda *args: tuple(findall(*args))",
    "re.match": "lambda *args: [tuple(each) for each in match(*args)]",
    "re.split": "lambda *args, **named: tuple(split(*args, **named))",
    "json.encode": "lambda value: encode(simple(value))",
    "yaml.dumps": "lambda value: dumps(simple(value))",
}


def _need(condition: object, what: str) -> None:
    if not condition:
        raise Declined(f"Go's library may differ on {what}")


def _scalars(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        _need(all(isinstance(key, str) for key in value), "a key that is not a string")
        value = [*value, *value.values()]
    yield from itertools.chain(*map(_scalars, value)) if isinstance(value, list) else [value]


def _is_fraction(number: float) -> bool:
    """Whether Go and Python both write the number with a point and no exponent."""
    return not number.is_integer() and 1e-4 <= abs(number) < 1e6


def _to_base64(data: str, encoding: str = "standard") -> str:
    encoded = base64.b64encode(data.encode(), _ENCODINGS[encoding]).decode()
    return encoded.rstrip("=") if encoding.endswith("_raw") else encoded


def _from_base64(data: str, encoding: str = "standard") -> str:
    decoded = base64.b64decode(f"{data}==", _ENCODINGS[encoding]).decode()
    _need(_to_base64(decoded, encoding) == re.sub("[\r\n]", "", data), "irregular base64")
    return decoded


def _to_json(value: Any, /) -> str:
    for each in _scalars(value):
        if isinstance(each, str):
            is_plain = each.isascii() and each.isprintable()
            is_printable = re.sub("[\n\r\t]", "", each).isprintable()
            _need(is_plain or (is_printable and not re.search("[<>&]", each)), f"{each[:100]!r}")
        elif isinstance(each, float):
            _need(_is_fraction(each), f"the number {each}")
    return json.dumps(value, ensure_ascii=False, sort_keys=True, separators=(",", ":"))


def _from_json(text: str, /) -> Any:
    json.dumps(value := json.loads(text), allow_nan=False, ensure_ascii=False).encode()
    return value


def _indent_json(text: str, /, *, indent: str = "\t") -> str:
    indented = json.dumps(_from_json(text), ensure_ascii=False, indent=indent)
    # Go moves the text's own tokens.
    _need("".join(indented.split()) == "".join(text.split()), "how the JSON is spelled")
    return indented + text[len(text.rstrip()) :]


def _from_yaml(source: str) -> Any:
    def convert(value: Any) -> Any:
        if isinstance(value, dict):
            _need(not any(isinstance(key, Raw) for key in value), "a key that is not a string")
            return {str(key): convert(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(convert, value))
        if not isinstance(value, Raw):
            return str(value)
        _need(not isinstance(found := WORDS.get(value, typed(value)), Raw), f"`{value}` in YAML")
        _need(not isinstance(found, float) or math.isfinite(found), f"`{value}` in YAML")
        return found

    try:
        return convert(expand(Document(source).value)) if source.strip() else None
    except yaml.YAMLError as error:
        raise ValueError(explain(error)) from None


def _to_yaml(source: Any) -> str:
    def check_order(value: Any) -> None:
        # Go sorts numbers within keys by value, and letters after everything else.
        for pair in itertools.pairwise(sorted(value)) if isinstance(value, dict) else ():
            _, later = next((e for e in zip(*pair, strict=False) if e[0] != e[1]), ("", "a"))
            _need(later.isalpha(), f"the order of {pair}")
        for each in value.values() if isinstance(value, dict) else value:
            if isinstance(each, dict | list):
                check_order(each)

    _need(isinstance(source, dict | list), "a lone scalar in YAML")
    for each in _scalars(source):
        if isinstance(each, str):
            is_sure = bool(_BARE_IN_YAML.fullmatch(each)) and not isinstance(plain(each), Raw)
        else:
            is_sure = _is_fraction(each) if isinstance(each, float) else abs(each or 0) < 2**63
        _need(is_sure and max(str(each)) < "\u0800", f"writing {str(each)[:100]!r} as YAML")
    check_order(source)
    text = yaml.safe_dump(source, allow_unicode=True, width=math.inf)
    is_short = all(len(e) < 78 or e.strip(" -").count(" ") < 2 for e in text.splitlines())
    _need(is_short and "'" not in text, "quoting and folding YAML")
    return text


def _hash(name: str, text: str, /) -> str:
    return hashlib.new(name, text.encode()).hexdigest()


def _math(work: Callable[..., float]) -> Callable[..., float]:
    def call(*numbers: float) -> float:
        _need(all(type(each) in (int, float) for each in numbers), "arguments that are no numbers")
        return work(*numbers)

    return call


def _at_one_point(name: str, number: float) -> float:
    _need(number == _EXACT[name][0], f"the last digit of `math.{name}`")
    return _EXACT[name][1]


def _power(base: float, exponent: float) -> float:
    is_whole = base == int(base) and exponent == int(exponent) and exponent >= 0
    _need(is_whole and abs(math.pow(base, exponent)) < 2**53, "the last digit of `math.pow`")
    return math.pow(base, exponent)


def _hypotenuse(one: float, other: float) -> float:
    short, long = sorted((abs(one), abs(other)))
    found = long * math.sqrt(1 + (short / long) ** 2) if long else 0.0
    _need(found.is_integer() and found == math.hypot(one, other), "the last digit of `math.hypot`")
    return found


def _round(number: float) -> float:
    whole = math.floor(abs(number))
    return math.copysign(whole + (abs(number) - whole >= 0.5), number)


def _matches(pattern: str, text: str) -> list[Any]:
    found = list(regular_expression(pattern).finditer(text))
    # An empty match is safe only at an anchor, as for a prefix or a suffix.
    _need(pattern in ("^", "$") or all(each[0] for each in found), "an empty match")
    return list({each.span(): each for each in found}.values())


def _pieces(text: str, matches: list[Any]) -> list[str]:
    bounds = [0, *(bound for each in matches for bound in each.span()), len(text)]
    return [text[start:end] for start, end in zip(bounds[::2], bounds[1::2], strict=True)]


def _split(pattern: str, text: str, /, maxsplit: int = 0) -> list[str]:
    """As in Go, `maxsplit` counts the pieces."""
    matches = _matches(pattern, text)
    _need(all(each[0] for each in matches), "an empty match")
    return _pieces(text, matches[: maxsplit - 1] if maxsplit > 0 else matches)


def _substitute(pattern: str, template: str, text: str, /) -> str:
    def fill(match: Any, reference: re.Match[str]) -> str:
        name = reference[1] or reference[2]
        if not name:
            return "$"
        _need(name.isascii() and not re.fullmatch(r"0\d+", name), f"${name}")
        number = int(name) if name.isdigit() else match.re.groupindex.get(name, math.inf)
        return (match[number] or "") if number <= match.re.groups else ""

    matches, references = _matches(pattern, text), re.compile(r"\$(?:\$|(\w+)|\{(\w+)\})")
    filled = [references.sub(functools.partial(fill, each), template) for each in matches]
    return "".join(itertools.chain(*zip(_pieces(text, matches), [*filled, ""], strict=True)))


def _field(item: Any, *keys: str) -> str:
    for key in keys:
        item = item.get(key, "" if key == keys[-1] else {})
    _need(isinstance(item, str), f"a `{keys[-1]}` that is not a string")
    return str(item)


def _match_gvk(variants: set[Variant], item: Any, version: str, kind: str, /) -> bool:
    own = _field(item, "apiVersion"), _field(item, "kind")
    _need(all((*own, version, kind)) and version.count("/") < 2, "an empty apiVersion or kind")
    if own == (version, kind):
        knows_groups = Variant.STARLARK_WITHOUT_GROUPS not in variants
        _need("/" not in version or knows_groups, f"`match_gvk` with {version}")
        return True
    # Porch's copy lets a missing group match any.
    is_near = own[1] == kind and (own[0].endswith(f"/{version}") or version.endswith(f"/{own[0]}"))
    _need(not is_near, f"whether {own[0]} matches {version}")
    return False


def _modules(variants: set[Variant]) -> dict[str, dict[str, Any]]:
    exact = {name: getattr(math, name) for name in ("ceil", "floor", "sqrt", "fabs")}
    exact |= {name: functools.partial(_at_one_point, name) for name in _EXACT}
    exact |= {"pow": _power, "hypot": _hypotenuse, "round": _round}
    return {
        "encoding/base64.star": {"encode": _to_base64, "decode": _from_base64},
        "encoding/json.star": {"encode": _to_json, "decode": _from_json, "indent": _indent_json},
        "encoding/yaml.star": {"loads": _from_yaml, "dumps": _to_yaml},
        "hash.star": {name: functools.partial(_hash, name) for name in ("md5", "sha1", "sha256")},
        "math.star": {name: _math(exact[name]) for name in exact} | {"pi": math.pi, "e": math.e},
        "re.star": {
            "findall": lambda *given: [each[0] for each in _matches(*given)],
            "match": lambda *given: [[each[0], *each.groups("")] for each in _matches(*given)],
            "split": _split,
            "sub": _substitute,
        },
        "krmfn.star": {
            "match_gvk": functools.partial(_match_gvk, variants),
            "match_name": lambda item, name, /: _field(item, "metadata", "name") == name + "",
            "match_namespace": lambda item, name, /: (
                _field(item, "metadata", "namespace") == name + ""
            ),
        },
    }


OFFERED = tuple(_modules(set()))


def definition(path: str, variants: set[Variant]) -> tuple[starlark.Module, str]:
    """A module with Python's functions in it, and the Starlark that completes it."""
    module, members = starlark.Module(), _modules(variants)[path]
    own = path.rpartition("/")[2].removesuffix(".star")
    for name, member in members.items():
        if callable(member):
            module.add_callable(name, member)
        else:
            module[name] = member
    fields = ", ".join(f"{name} = {_WRAPPERS.get(f'{own}.{name}', name)}" for name in members)
    return module, f'load("checks", "simple")\n{own} = struct({fields})'
