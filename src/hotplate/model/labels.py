"""Which language a command runs on, and what users are told of that."""

from hotplate.model.function import Environment, Function, Handler
from hotplate.model.language import NODE, PYTHON, language_of_program


def environment_label(function: Function) -> str:
    """The environment's name, or `node` for a Node.js program that the Python agent only starts."""
    entry, environment = function.entry, function.environment
    if isinstance(entry, Handler) or environment.name != PYTHON.name or not entry.argv:
        return environment.name
    return NODE.name if runs_node(entry.argv, environment) else environment.name


def runs_node(argv: tuple[str, ...], environment: Environment) -> bool:
    """Whether a command is a Node.js program, by its name or by the packages that it has."""
    runtimes = {each.runtime for each in environment.dependencies}
    return runtimes == {NODE.name} or (bool(argv) and language_of_program(argv[0]) is NODE)
