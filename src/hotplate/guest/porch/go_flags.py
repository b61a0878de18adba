"""Go's syntax for flags, as Porch's manifests write them."""

from collections.abc import Collection, Iterable

_TRUTHS = dict.fromkeys(("1", "t", "T", "true", "TRUE", "True"), True)
_TRUTHS |= dict.fromkeys(("0", "f", "F", "false", "FALSE", "False"), False)


def split(
    arguments: Iterable[str], switches: Collection[str], others: Collection[str]
) -> tuple[list[tuple[str, str | bool]], list[str]]:
    """The flags by name, and what follows them. Raises `ValueError`."""
    flags: list[tuple[str, str | bool]] = []
    rest = list(arguments)
    while rest and rest[0].startswith("-") and rest[0] != "-":
        if (argument := rest.pop(0)) == "--":
            break
        name, equals, value = argument[1:].removeprefix("-").partition("=")
        if name in switches:
            if equals and value not in _TRUTHS:
                raise ValueError(f"invalid boolean value {value!r} for -{name}")
            flags.append((name, _TRUTHS[value] if equals else True))
        elif name not in others:
            raise ValueError(f"flag provided but not defined: -{name}")
        elif not equals and not rest:
            raise ValueError(f"flag needs an argument: -{name}")
        else:
            flags.append((name, value if equals else rest.pop(0)))
    return flags, rest
