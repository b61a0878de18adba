"""Keeps a script to the part of Starlark in which the Rust interpreter agrees with Go's.

What the text of a script shows is checked before it runs. What depends on values is checked as it
runs, by calls that are put into it. Go counts a string's bytes where Rust counts its characters,
and the two print some values differently.
"""

import ast
import io
import re
import tokenize
import warnings
from pathlib import Path
from typing import Any

from .values import Declined

_OTHER_FUNCTIONS = ("bytes", "dir", "getattr", "set", "struct")
_FOR_ASCII = str.split(
    "capitalize count elems find index isalnum isalpha isdigit islower isspace istitle isupper "
    "rfind rindex title"
)
_METHODS = _FOR_ASCII + str.split(
    "append clear endswith extend get insert items join keys lstrip partition pop popitem remove "
    "replace rpartition rsplit rstrip setdefault split startswith strip update values lower upper "
    "splitlines"
)
_SEARCHES = str.split(
    "count endswith find index lstrip rfind rindex rsplit rstrip startswith strip"
)
_RECENT = ("abs", "removeprefix", "removesuffix")
_LACKING = {
    "open_api": "`ctx.open_api`",
    "environment": "variables in `ctx.environment`",
    "codepoints": "`codepoints`",
    "codepoint_ords": "`codepoint_ords`",
    "elem_ords": "`elem_ords`",
}
_NUMBER = re.compile(r"0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|[0-9.]+([eE][-+]?[0-9]+)?")
_ESCAPE = re.compile(r"""\\(?:[\n\\'"abfnrtv]|x[0-7][0-9a-fA-F]|[01][0-7]{2}|0(?![0-7])|[uU])""")
_PREFIX = "hotplate_"

_INSERTED = str.split("narrow simple percent formatter spaced cased compared among searcher")
_REPLACED = ("str", "repr", "len", "type", "hasattr", "int", "float", "hash")
"""The functions that `CHECKS` has its own version of."""
CHECKS = Path(__file__).with_name("checks.star").read_text()
PREDICATES = {
    "is_ascii": str.isascii,
    "is_method": lambda name: name in _METHODS,
    "overlaps_itself": lambda text: any(
        text.startswith(text[start:]) for start in range(1, len(text or ""))
    ),
    "is_printable": lambda text: bool(re.fullmatch(r"[ -~\n\t\r]*", text)),
    "has_odd_space": lambda text: bool(re.search(r"[^\S \t\n]", text)),
    "has_simple_case": lambda text: (
        len(text.upper()) == len(text.lower()) == len(text)
        and "\N{GREEK CAPITAL LETTER SIGMA}" not in text
    ),
    "is_whole_number": lambda text: bool(re.fullmatch(r"[-+]?[0-9A-Za-z]+", text)),
    "is_number": lambda text: bool(re.fullmatch(r"[-+]?[0-9.]+([eE][-+]?[0-9]{1,2})?", text)),
}
PRELUDE = "\n".join(
    f'load("checks", {name} = "{own}")'
    for name, own in [
        *((name, f"own_{name}") for name in (*_REPLACED, "print", "fail")),
        *((name, "missing") for name in _OTHER_FUNCTIONS),
        *((_PREFIX + e, e) for e in _INSERTED),
    ]
)


def with_checks(source: str, *, is_oldest: bool, has_opaque: bool) -> str:
    """The script with calls to `CHECKS` in it. Raises `Declined`."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
        for token in tokenize.generate_tokens(io.StringIO(source).readline):
            _check_token(token)
    except (SyntaxError, ValueError, tokenize.TokenError) as error:
        raise Declined(f"the script does not parse: {error}") from None
    checker = _Checker(source, tree, is_oldest=is_oldest, has_opaque=has_opaque)
    return ast.unparse(checker.visit(tree))


def lacks(what: str) -> Declined:
    return Declined(f"the built-in starlark does not have {what}")


def _check_token(token: tokenize.TokenInfo) -> None:
    text, is_usual = token.string, True
    if token.type == tokenize.NAME:
        is_usual = text.isascii() and not text.startswith(_PREFIX)
    elif token.type == tokenize.NUMBER:
        is_usual = bool(_NUMBER.fullmatch(text))
    elif token.type == tokenize.STRING and text[0] in "'\"":
        is_usual = "\\" not in _ESCAPE.sub("", text)
    elif token.type == tokenize.STRING:
        # Rust drops the backslash before a quote from a raw string.
        is_usual = text[:2] in ("r'", 'r"') and not re.search(r"""\\['"\n]""", text)
    if not is_usual:
        raise lacks(f"the spelling {text[:100]}, on line {token.start[0]}")


class _Checker(ast.NodeTransformer):
    def __init__(self, source: str, tree: ast.AST, *, is_oldest: bool, has_opaque: bool) -> None:
        self._lines, self._has_range = source.encode().splitlines(), "range" in source
        self._with_text: set[ast.expr] = set()
        """The functions that are called with a literal string first, such as a separator."""
        self._is_oldest, self._has_opaque = is_oldest, has_opaque
        self._defined = {name for node in ast.walk(tree) if (name := _name_bound_by(node))}

    def visit_While(self, node: ast.While) -> Any:
        raise lacks("`while` loops")

    def visit_Name(self, node: ast.Name) -> Any:
        if node.id not in self._defined:
            self._check_name(node.id)
            if node.id in _OTHER_FUNCTIONS:
                raise lacks(f"`{node.id}`")
        return node

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        self.generic_visit(node)
        self._check_name(node.attr)
        if node.attr in _LACKING:
            raise lacks(_LACKING[node.attr])
        if node.attr == "format":
            return _call("formatter", node.value)
        if node.attr.endswith(("split", "strip", "splitlines")) and node not in self._with_text:
            node.value = _call("spaced", node.value)
        if node.attr in ("lower", "upper"):
            node.value = _call("cased", node.value)
        if node.attr in _FOR_ASCII:
            node.value = _call("narrow", node.value)
        if node.attr in _SEARCHES:
            return _call("searcher", node.value, ast.Constant(node.attr))
        return node

    def visit_Call(self, node: ast.Call) -> Any:
        name = getattr(node.func, "id", None) or getattr(node.func, "attr", None)
        takes_none = name in ("enumerate", *_METHODS) and name not in ("update", "split")
        if node.keywords and takes_none and name not in self._defined:
            raise lacks(f"named arguments to `{name}`")
        if node.args and _is_text(node.args[0]):
            self._with_text.add(node.func)
        return self.generic_visit(node)

    def visit_Tuple(self, node: ast.Tuple) -> Any:
        if self._lines[(node.end_lineno or 0) - 1][: node.end_col_offset].endswith(b","):
            raise lacks("a tuple that ends in a comma and has no parentheses")
        return self.generic_visit(node)

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load) and not _is_text(node.slice):
            node.value = _call("narrow", node.value)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        self.generic_visit(node)
        self._check_operator(node.op, node.right)
        return _call("percent", node.left, node.right) if isinstance(node.op, ast.Mod) else node

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        self.generic_visit(node)
        self._check_operator(node.op, node.value)
        if not isinstance(node.op, ast.Mod):
            return node
        if not isinstance(node.target, ast.Name):
            raise lacks("`%=` on anything but a name")
        return ast.Assign([node.target], _call("percent", node.target, node.value), lineno=0)

    def visit_Compare(self, node: ast.Compare) -> Any:
        self.generic_visit(node)
        sides = [node.left, *node.comparators]
        if self._has_opaque and not any(isinstance(each, ast.Constant) for each in sides):
            node.left = _call("compared", node.left)
            if isinstance(node.ops[0], ast.Eq | ast.NotEq):
                node.comparators = [_call("compared", node.comparators[0])]
        if self._has_range and isinstance(node.ops[0], ast.In | ast.NotIn):
            call = _call("among", node.left, node.comparators[0])
            return call if isinstance(node.ops[0], ast.In) else ast.UnaryOp(ast.Not(), call)
        return node

    def _check_name(self, name: str) -> None:
        if self._is_oldest and name in _RECENT:
            raise Declined(f"this version of the real function has no `{name}`")

    def _check_operator(self, operator: ast.operator, right: ast.expr) -> None:
        if self._is_oldest and isinstance(operator, ast.BitOr):
            raise Declined("this version of the real function has no `|` for dicts")
        is_small = isinstance(right, ast.Constant) and right.value in range(64)
        if isinstance(operator, ast.LShift | ast.RShift) and not is_small:
            raise lacks("shifts by anything but a small number")


def _name_bound_by(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return node.id if isinstance(node.ctx, ast.Store) else None
    if isinstance(node, ast.arg):
        return node.arg
    return node.name if isinstance(node, ast.FunctionDef) else None


def _is_text(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _call(check: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(_PREFIX + check), list(arguments), [])
