"""Commands, with their arguments, flags, defaults and variables."""

import importlib.metadata
from unittest import mock

import click

from tests.released.goldens import Facts


def observe(_):
    facts = Facts()
    _note_command(facts, "hotplate", _root())
    return facts


def _root():
    """Whichever command the installed script runs, so no module is named here."""
    [script] = importlib.metadata.entry_points(group="console_scripts", name="hotplate")
    with (
        mock.patch.object(click.Command, "main", autospec=True) as main,
        mock.patch("sys.stdout"),
        mock.patch("sys.stderr"),
    ):
        script.load()()
    return main.call_args.args[0]


def _note_command(facts, name, command):
    context = click.Context(command)
    needed = [_spelling(each) for each in command.params if each.required]
    facts.note(name, f"needs {' '.join(needed) or 'nothing'}")
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for each in command.params:
        label = f"argument {arguments.index(each) + 1}" if each in arguments else _spelling(each)
        facts.note(f"{name} {label}", *_of_parameter(each, context))
    if isinstance(command, click.Group):
        for inner in command.list_commands(context):
            _note_command(facts, f"{name} {inner}", command.get_command(context, inner))


def _spelling(parameter):
    return max(parameter.opts, key=len) if isinstance(parameter, click.Option) else "ARGUMENT"


def _of_parameter(parameter, context):
    if isinstance(parameter, click.Option):
        yield from {*parameter.opts, *parameter.secondary_opts} - {_spelling(parameter)}
        yield from ["switch"] * parameter.is_flag
    yield from ["repeats"] * (parameter.multiple or parameter.nargs == -1)
    variables = parameter.envvar or ()
    yield from (f"${each}" for each in ([variables] if isinstance(variables, str) else variables))
    yield from (f"takes {each}" for each in getattr(parameter.type, "choices", ()))
    yield f"default {_default(parameter, context)}"


def _default(parameter, context):
    """As parsed, so that `30s` and `30.0` are the same."""
    given = parameter.to_info_dict()["default"]
    if given is None or given == ():
        return False if getattr(parameter, "is_flag", False) else None
    value = parameter.type_cast_value(context, given() if callable(given) else given)
    return int(value) if isinstance(value, float) and value.is_integer() else value
