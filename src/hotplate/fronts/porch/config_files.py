"""Reads the files that configure functions, and warns of whatever in them has no effect."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import yaml

from hotplate.documents.typed import Converter, Invalid, format_path
from hotplate.documents.yaml_loader import YamlOptions, read_yaml
from hotplate.fronts.porch.schemas import OldExec, OldPod, Spec
from hotplate.model.errors import SetupError

log = logging.getLogger(__name__)

T = TypeVar("T")

_KIND = "FunctionConfig"
# Unlike the parser in C, this one takes the surrogate pairs that JSON writes.
_YAML = YamlOptions(parser=yaml.SafeLoader)


def function_configs(file: Path) -> Iterator[tuple[str, object]]:
    """Yields the name and spec of each FunctionConfig in `file`. Raises `SetupError`."""
    if not (resources := list(_resources(file))):
        log.warning("%s has no %s", file, _KIND)
    for place, resource in resources:
        if (kind := resource.get("kind")) != _KIND:
            why = f"its kind is {kind}, not {_KIND}" if kind else "it has no kind"
            log.warning("%s is ignored: %s", place, why)
            continue
        metadata, spec = resource.get("metadata"), resource.get("spec") or {}
        name = metadata.get("name") if isinstance(metadata, dict) else None
        if not name or not isinstance(name, str):
            raise SetupError(f"{place} needs a metadata.name")
        _checked(spec, Spec, f"{file}: the spec of {name}")
        yield name, spec


def old_binaries(file: Path) -> OldExec:
    """Reads the older file that maps images to binaries. Raises `SetupError`."""
    return _checked(_first_document(file) or {}, OldExec, str(file))


def old_pods(file: Path) -> list[OldPod]:
    """Reads the older file of the pod cache, which is a list or a mapping. Raises `SetupError`."""
    given = _first_document(file) or []
    if isinstance(given, dict):
        given = [{"name": name, "timeToLive": ttl} for name, ttl in given.items()]
    if isinstance(given, list):
        given = [_without_blanks(each) for each in given]
    return _checked(given, list[OldPod], str(file))


def _without_blanks(entry: object) -> object:
    if not isinstance(entry, dict):
        return entry
    return {key: value for key, value in entry.items() if value != ""}


def _checked(given: object, shape: type[T], place: str) -> T:
    converter = Converter()
    try:
        converted = converter.convert(given, shape)
    except Invalid as error:
        raise SetupError(f"{place} is not valid: {error}") from None
    # Not an error, since a newer Porch may have more.
    for key in map(format_path, converter.unknown_keys):
        log.warning("%s has the unknown key %s, which is ignored", place, key)
    return converted


def _resources(file: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields each resource in `file` with its place. A List is replaced by its items."""
    for number, node in enumerate(read_yaml(file, _YAML), 1):
        place, document = f"{file}: document {number}", node.value
        found = {} if document is None else {place: document}
        if isinstance(document, dict) and document.get("kind") in ("List", f"{_KIND}List"):
            if not isinstance(items := document.get("items") or [], list):
                raise SetupError(f"{place}: items is not a list")
            found = {f"{place}, item {index}": each for index, each in enumerate(items, 1)}
        for where, resource in found.items():
            if not isinstance(resource, dict):
                raise SetupError(f"{where} is not an object")
            yield where, resource


def _first_document(file: Path) -> object:
    return next((node.value for node in read_yaml(file, _YAML)), None)
