"""starlark, on the Rust interpreter."""

import re

import starlark

from . import starlark_modules
from .resource_list import Failed, ResourceList, as_handler
from .values import dig, typed

_STANDARD = starlark.Globals.standard().extended_by([starlark.LibraryExtension.StructType])
_PRELUDE = """
def print(*values, sep = " "):
    hotplate_print(sep.join([str(value) for value in values]))
ctx = struct(resource_list = hotplate_list, environment = {})
"""
_MODULE = "|".join(map(starlark_modules.name_of, starlark_modules.OFFERED))
_UNSUPPORTED = {
    r"`while`|'while'": "`while` loops",
    r"Variable `(set|bytes)` not found": r"`\1`",
    r"attribute `open_api`": "`ctx.open_api`",
    r"`string` has no attribute `(codepoint_ords|elem_ords)`": r"`\1`",
    # An error goes on to quote the line.
    rf"(?s)`struct` has no attribute `(\w+)`.*\b({_MODULE})\.\1\b": r"`\2.\1`",
    r"(?s)Key `.*` was not found.*\bctx\.environment\[": "variables in `ctx.environment`",
}
"""The features that this interpreter lacks, by how its errors show them. They have no types."""
_ADVICE = "the built-in starlark does not have {}; name the image by its digest to run it in a pod"


def run_starlark(resources: ResourceList) -> None:
    if resources.config_is("fn.kpt.dev/v1alpha1", "StarlarkRun"):
        source = dig(resources.config, "source")
    elif resources.config_is("v1", "ConfigMap"):
        source = dig(resources.config, "data", "source")
    else:
        raise Failed("the functionConfig has to be a StarlarkRun or a ConfigMap")
    if not source or not isinstance(source, str):
        raise Failed("the functionConfig gives no `source`")
    try:
        name = str(dig(resources.config, "metadata", "name") or "source")
        items = _evaluate(name, source, resources)
    except (starlark.StarlarkError, ValueError, TypeError) as error:
        unsupported = [
            found.expand(what)
            for pattern, what in _UNSUPPORTED.items()
            if (found := re.search(pattern, str(error)))
        ]
        raise Failed("\n".join([*map(_ADVICE.format, unsupported), str(error).rstrip()])) from None
    if not isinstance(items, list) or not all(isinstance(each, dict) for each in items):
        raise Failed("the script has to leave a list of resources in `items`")
    resources.items = items


def _evaluate(name: str, source: str, resources: ResourceList) -> object:
    def write(line: str) -> None:
        resources.log += f"{line}\n"

    script = starlark.parse(name, source, starlark.Dialect.extended())
    for load in script.loads():
        if load.module_id not in starlark_modules.OFFERED:
            raise Failed(_ADVICE.format(load.module_id))
    module = starlark.Module()
    module.add_callable("hotplate_print", write)
    given = {"apiVersion": "config.kubernetes.io/v1", "kind": "ResourceList"}
    given |= typed({"items": resources.items, "functionConfig": resources.config})
    module["hotplate_list"] = given
    starlark.eval(module, starlark.parse("prelude", _PRELUDE), _STANDARD)
    loader = starlark.FileLoader(lambda path: starlark_modules.load(path, _STANDARD))
    starlark.eval(module, script, _STANDARD, loader)
    return dig(module["hotplate_list"], "items")


handler = as_handler(run_starlark)
