"""Describes a YAML error without the made-up file name, like `<unicode string>`, of PyYAML."""

import yaml


def explain(error: Exception) -> str:
    if isinstance(error, yaml.MarkedYAMLError) and (mark := error.problem_mark):
        what = ", ".join(filter(None, (error.context, error.problem)))
        return f"{what} at line {mark.line + 1}, column {mark.column + 1}"
    if isinstance(error, yaml.reader.ReaderError):
        return f"{error.reason} at position {error.position}"
    return " ".join(str(error).split())
