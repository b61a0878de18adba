"""starlark, on the Rust interpreter. Any error but the script's own `fail` is declined."""

import math
import re
from dataclasses import dataclass
from typing import Any, NoReturn

import starlark

from . import starlark_checks, starlark_modules
from .document import expand
from .resource_list import Failed, ResourceList, as_handler
from .tags import Variant
from .values import Declined, Raw, is_string, string_at, type_of, typed

_STANDARD = starlark.Globals.standard().extended_by([starlark.LibraryExtension.StructType])
_DIALECT = starlark.Dialect.standard()
_DIALECT.enable_top_level_stmt = _DIALECT.enable_keyword_only_arguments = True
_KEPT_TIME = re.compile(r"[0-9-]{10}T[0-9:]{8}Z")
_KEPT_KEY = re.compile(r"0|[1-9][0-9]{0,17}|true|false")


@dataclass
class _Kept:
    """A value that a script can move but not read, since Rust's interpreter has no type for it."""

    value: Any


def run_starlark(resources: ResourceList) -> None:
    if (data := resources.config_map()) is not None:
        source = data.get("source", "")
    elif resources.config_is("fn.kpt.dev/v1alpha1", "StarlarkRun"):
        if any(
            key.lower() in ("source", "params") and not key.islower() for key in resources.config
        ):
            raise Declined("the functionConfig has `source` or `params` in another case")
        if not isinstance(typed(resources.config.get("params")), dict | None):
            raise Declined("`params` is not a map")
        source = string_at(resources.config, "source")
    else:
        raise Failed("the functionConfig has to be a StarlarkRun or a ConfigMap")
    if not source:
        raise Failed("the functionConfig gives no `source`")
    items = _Run(resources).evaluate(source)
    if not isinstance(items, list) or not all(isinstance(each, dict) for each in items):
        raise Declined("the script has to leave a list of resources in `items`")
    resources.items = items


class _Run:
    def __init__(self, resources: ResourceList) -> None:
        self._resources = resources
        self._has_opaque = False
        self._ending: Exception | None = None
        """What a check or `fail` raised. The interpreter wraps it in an error of its own."""
        self._loaded: dict[str, starlark.FrozenModule] = {}

    def evaluate(self, source: str) -> Any:
        """The items that the script leaves. Raises `Failed` and `Declined`."""
        resources, module = self._resources, starlark.Module()
        name = string_at(resources.config, "metadata", "name") or "source"
        given = {"items": list(map(expand, resources.items)), "functionConfig": resources.config}
        heading = {"apiVersion": "config.kubernetes.io/v1", "kind": "ResourceList"}
        module["hotplate_list"] = heading | self._to_script(given)
        is_old = Variant.STARLARK_OLD_LANGUAGE in resources.variants
        checked = starlark_checks.with_checks(source, is_oldest=is_old, has_opaque=self._has_opaque)
        try:
            for load in starlark.parse(name, source, _DIALECT).loads():
                _check_load(load.module_id, list(load.symbols.values()))
            self._run(module, "prelude", "ctx = struct(resource_list = hotplate_list)")
            self._run(module, "prelude", starlark_checks.PRELUDE)
            self._run(module, name, checked)
            left = _from_script(self._run(module, "result", "hotplate_simple(hotplate_list)"))
        except (starlark.StarlarkError, ValueError, TypeError) as error:
            raise self._ending or Declined(_describe(error)) from None
        return left.get("items")

    def _run(self, module: starlark.Module, name: str, source: str) -> Any:
        script = starlark.parse(name, source, _DIALECT)
        return starlark.eval(module, script, _STANDARD, starlark.FileLoader(self._load))

    def _load(self, path: str) -> starlark.FrozenModule:
        if path not in self._loaded:
            if path == "checks":
                module, source = starlark.Module(), starlark_checks.CHECKS
                for name, work in starlark_checks.PREDICATES.items():
                    module.add_callable(name, work)
                module.add_callable("write", self._write)
                module.add_callable("stop", lambda text: self._end(Failed(f"fail: {text}")))
                module.add_callable("decline", lambda text: self._end(Declined(text)))
            else:
                module, source = starlark_modules.definition(path, self._resources.variants)
            self._run(module, path, source)
            self._loaded[path] = module.freeze()
        return self._loaded[path]

    def _write(self, line: str) -> None:
        self._resources.log += f"{line}\n"

    def _end(self, ending: Exception) -> NoReturn:
        self._ending = ending
        raise ending

    def _to_script(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self._to_script, value))
        if isinstance(value, dict):
            keys = [str(key) if is_string(key) else key for key in value]
            if all(map(is_string, keys)):
                return dict(zip(keys, map(self._to_script, value.values()), strict=True))
            if odd := [key for key in keys if not (is_string(key) or _KEPT_KEY.fullmatch(key))]:
                raise Declined(f"the real function may spell the key `{odd[0]}` otherwise")
            values = (_from_script(self._to_script(each)) for each in value.values())
            return self._keep(dict(zip(keys, values, strict=True)))
        if is_string(value):
            return str(value)
        if type_of(value) == "time" and _KEPT_TIME.fullmatch(value):
            return self._keep(value)
        if isinstance(found := typed(value), Raw) or not math.isfinite(found or 0):
            raise Declined(f"the real function may spell `{value}` otherwise")
        return found

    def _keep(self, value: Any) -> Any:
        self._has_opaque = True
        return starlark.OpaquePythonObject(_Kept(value))


def _from_script(value: Any) -> Any:
    if isinstance(value, _Kept):
        return value.value
    if isinstance(value, list):
        return list(map(_from_script, value))
    if isinstance(value, dict):
        if not all(isinstance(key, str) and key != "<<" for key in value):
            raise Declined("the script leaves a key that is not a string, or is `<<`")
        return {key: _from_script(each) for key, each in value.items()}
    if isinstance(value, starlark.OpaquePythonObject):
        raise Declined("a map with numbers as keys has a time or another such map in it")
    if isinstance(value, str) and "\n" in value and value[0] == "\t":
        raise Declined(f"the real function fails to write {value[:100]!r}")
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise Declined("the script leaves a number of over 64 bits")
    # Go writes a whole number without its point.
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 1e6
    return int(value) if is_whole else value


def _check_load(path: str, names: list[str]) -> None:
    if path not in starlark_modules.OFFERED:
        raise starlark_checks.lacks(path)
    if unknown := [each for each in names if not f"/{path}".endswith(f"/{each}.star")]:
        raise starlark_checks.lacks(f"`{unknown[0]}` in {path}")


def _describe(error: Exception) -> str:
    """An error without its traceback, whose lines are those of the script with the checks in it."""
    text = str(error)
    found = re.search(r"^error: (?:Declined: )?(.*)", text, re.MULTILINE)
    lines = re.findall(r"^ *\d+ \| +(.*)", text, re.MULTILINE)
    where = re.sub(r"\bhotplate_\w+", "", f", in `{lines[0][:200]}`") if lines else ""
    return f"the script stopped: {found[1] if found else text}{where}"


handler = as_handler(run_starlark, keeps_comments=False)
