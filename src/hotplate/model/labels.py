"""What users are told that a function runs on."""

from hotplate.model.function import Function, Handler
from hotplate.model.language import NODE, PYTHON, language_of_program


def environment_label(function: Function) -> str:
    """The environment's name, or `node` for a Node.js program that the Python agent only starts."""
    entry, environment = function.entry, function.environment
    if isinstance(entry, Handler) or environment.name != PYTHON.name or not entry.argv:
        return environment.name
    runtimes = {each.runtime for each in environment.dependencies}
    is_node = runtimes == {NODE.name} or language_of_program(entry.argv[0]) is NODE
    return NODE.name if is_node else environment.name
