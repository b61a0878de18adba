"""What the built-in functions share: reading a ResourceList, and answering as a command would."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

import yaml

from .document import Document, expand, read
from .editing import rewrite
from .headers import DECLINED_HEADER, VARIANTS_HEADER
from .tags import Variant
from .values import Declined, dig, is_string, string_at
from .yaml_errors import explain

Resource = dict[str, Any]
Answer = tuple[bytes, int, dict[str, str]]

_MISWRITTEN = {">": re.compile(r"^[ \t]|\n\n\Z", re.MULTILINE), "|": re.compile(r"\A\t")}


class Failed(Exception):
    """A failure that the real function has too. It becomes an error result and exit code 1."""


class ResourceList:
    def __init__(self, document: Document, variants: set[Variant]) -> None:
        self.document, self.variants = document, variants
        """An answer has to be that of every one of the variants."""
        self.items: list[Resource] = document.value.get("items", [])
        self.config: Resource = expand(document.value.get("functionConfig", {}))
        self.results: list[Resource] = []
        self.log = ""
        if not isinstance(self.items, list) or not all(
            isinstance(each, dict) for each in [*self.items, self.config]
        ):
            raise Declined("the items and the functionConfig are not all simple maps")
        if dig(document.value, "results"):
            raise Declined("the input has results already")
        _check_aliases(document)
        _check_blocks(document)

    def report(self, severity: str, message: str) -> None:
        self.results.append({"message": message, "severity": severity})

    def config_is(self, version: str, kind: str, fields: Collection[str] | None = None) -> bool:
        """Whether the config is of a kind. Raises `Declined` if it has any but these fields."""
        own_version, own_kind = (string_at(self.config, key) for key in ("apiVersion", "kind"))
        if own_kind not in (kind, "") or not self.config:
            return False
        if (own_version, own_kind) != (version, kind):
            raise Declined(f"the functionConfig is not quite a {kind} of {version}")
        if fields is not None:
            check_fields(self.config, ("apiVersion", "kind", "metadata", *fields))
        for key in ("name", "namespace"):
            string_at(self.config, "metadata", key)
        for key in ("labels", "annotations"):
            strings_at(self.config, "metadata", key)
        return True

    def config_map(self) -> dict[str, str] | None:
        """The config's data, if it is a ConfigMap."""
        is_one = self.config_is("v1", "ConfigMap", ("data", "immutable"))
        return strings_at(self.config, "data") if is_one else None


def as_handler(
    work: Callable[[ResourceList], None], *, keeps_comments: bool = True
) -> Callable[[Any], Answer]:
    """`keeps_comments` says whether the real function keeps comments and anchors."""

    def handler(request: Any) -> Answer:
        try:
            variants = request.headers.get(VARIANTS_HEADER, Variant.LATEST).split()
            resources = ResourceList(_parse(request.body), set(map(Variant, variants)))
            document, code = resources.document, 0
            try:
                work(resources)
                _check_sortable(resources.items)
                new = document.value
                if resources.items or "items" in new:
                    new["items"] = resources.items
            except Failed as failure:
                resources.report("error", str(failure))
                new, code = read(document.root), 1
            if resources.results:
                new["results"] = resources.results
            edited = rewrite(document, new)
            if keeps_comments:
                _check_kept(document, edited)
            return _answer(code, edited.text, resources.log)
        except Exception as error:  # even at a mistake here, the real function can answer
            reason = str(error) if isinstance(error, Declined) else f"it failed with {error!r}"
            body, status, headers = _answer(1, "", reason)
            return body, status, headers | {DECLINED_HEADER: "true"}

    return handler


def check_fields(given: Any, known: Collection[str]) -> None:
    """Declines an unknown field, which Go may match in another case, and a later version know."""
    if not isinstance(given, dict):
        raise Declined(f"the functionConfig has {str(given)[:100]!r} in place of a map")
    if unknown := [key for key in given if key not in known]:
        raise Declined(f"the functionConfig has the unknown field `{unknown[0]}`")


def strings_at(value: Any, *keys: str) -> dict[str, str]:
    found = dig(value, *keys)
    if found is None:
        return {}
    if not isinstance(found, dict) or not all(map(is_string, found)):
        raise Declined(f"`{'.'.join(keys)}` is not a map of strings")
    return {key: string_at(value, *keys, key) for key in found}


def _parse(body: bytes) -> Document:
    try:
        text = body.decode("utf-8-sig").replace("\r\n", "\n")
        document = Document(text if text.endswith("\n") else f"{text}\n")
    except (yaml.YAMLError, ValueError) as error:
        raise Declined(f"the input is not a ResourceList: {explain(error)}") from None
    if dig(document.value, "kind") != "ResourceList":
        raise Declined("the input is not a ResourceList")
    return document


def _check_aliases(document: Document) -> None:
    """The real functions sort the items or parse each alone, so each must have its own anchors."""
    if document.aliases:
        items = document.node_at(document.value, "items")
        parts = [*document.root.children, *(items.children if items else ())]
        starts = sorted(each.start for each in parts)
        for alias in document.aliases:
            anchor = alias.value.anchor
            if bisect_left(starts, alias.start + 1) != bisect_left(starts, anchor.start + 1):
                raise Declined(f"{alias.value.what} has its anchor in another resource")


def _check_blocks(document: Document) -> None:
    """Go's YAML changes some block scalars as it writes them, though no function edited them."""
    for node in document.root.walk():
        if node.style in _MISWRITTEN and _MISWRITTEN[node.style].search(str(node.value)):
            raise Declined(f"the real function may change the lines of {str(node.value)[:100]!r}")


def _check_sortable(items: list[Resource]) -> None:
    """The real functions sort the items by these fields, and crash at an alias there."""
    for item in items:
        for path in ("apiVersion", "kind", "metadata.name", "metadata.namespace"):
            dig(item, *path.split("."))


def _check_kept(old: Document, new: Document) -> None:
    if [each.anchor for each in old.anchors] != [each.anchor for each in new.anchors]:
        raise Declined("it would have to change a value that has an anchor")
    if lost := Counter(old.comments(old.root)) - Counter(new.comments(new.root)):
        raise Declined(f"it would lose the comment {next(iter(lost))[:100]!r}")


def _answer(code: int, stdout: str, stderr: str) -> Answer:
    output = stdout.encode()
    headers = {"Exit-Code": str(code), "Stdout-Size": str(len(output))}
    return output + stderr.encode(errors="replace"), 500 if code else 200, headers
