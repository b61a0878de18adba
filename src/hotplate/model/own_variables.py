"""The server's variables that no sandbox or build gets, whatever a project asks for."""

from collections.abc import Mapping

SECRET_KEYS = "HOTPLATE_SECRET_KEYS"
OWN_VARIABLES = (SECRET_KEYS, "HOTPLATE_DATABASE")


def without_own(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if name not in OWN_VARIABLES}
