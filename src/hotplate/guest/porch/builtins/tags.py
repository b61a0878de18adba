"""The tags that each builtin stands for, and how the real function differs among them."""

from enum import StrEnum
from typing import NamedTuple


class Variant(StrEnum):
    """Versions of a function that behave alike. The value is the first, for messages."""

    LATEST = "latest"
    REPLACEMENTS_API_10 = "v0.1.1"
    """It has kustomize's API 0.10, where a target takes its source's type and comments."""
    REPLACEMENTS_API_20 = "v0.1.2"
    """These have the API up to 0.20, whose selectors take a missing namespace for `default`."""
    NAMESPACE_WITHOUT_ORIGINS = "v0.4.1"
    """It has no matcher and no origins, and treats subjects and `depends-on` otherwise."""
    STARLARK_OLD_LANGUAGE = "v0.4.3"
    """Its interpreter lacks some functions, and `|` for dicts."""
    STARLARK_WITHOUT_GROUPS = "v0.5.1"
    """In the first, `match_gvk` matches no kind that has a group. The rest may be alike."""


class Builtin(NamedTuple):
    module: str
    newest_series: str
    """Where the tag `latest` points."""
    variants: dict[str, Variant]
    """By ranges of versions."""
    superseded: Variant | None = None
    """A variant that the catalog's current registry is known to have a later version than."""


BUILTINS = {
    "apply-replacements": Builtin(
        "apply_replacements",
        "v0.1",
        {
            "0.1.1": Variant.REPLACEMENTS_API_10,
            "0.1.2 - 0.1.5": Variant.REPLACEMENTS_API_20,
            "~0.1.6": Variant.LATEST,
        },
        superseded=Variant.REPLACEMENTS_API_10,
    ),
    "set-namespace": Builtin(
        "set_namespace",
        "v0.4",
        {"0.4.1": Variant.NAMESPACE_WITHOUT_ORIGINS, "~0.4.2": Variant.LATEST},
    ),
    "starlark": Builtin(
        "starlark_run",
        "v0.5",
        {
            "0.4.3": Variant.STARLARK_OLD_LANGUAGE,
            "0.5.0": Variant.LATEST,
            "0.5.1 - 0.5.5": Variant.STARLARK_WITHOUT_GROUPS,
            "~0.5.6": Variant.LATEST,
        },
    ),
}
