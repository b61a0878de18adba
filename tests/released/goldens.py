"""Reads, writes and compares golden files."""

from collections import defaultdict
from pathlib import Path

import yaml

FOLDER = Path(__file__).with_name("golden")
RELEASES = sorted(each.name for each in FOLDER.glob("*"))


class Facts(defaultdict):
    """Sets of short statements, by their subjects."""

    def __init__(self):
        super().__init__(set)

    def note(self, subject, *facts):
        self[subject].update(facts)

    def note_values(self, subject, value):
        """One fact for each leaf of a document."""
        self.note(subject, *(f"{path} = {leaf}" for path, leaf in leaves(value)))


def leaves(value, path=""):
    if isinstance(value, dict) and value:
        for key, inner in value.items():
            yield from leaves(inner, f"{path}.{key}" if path else key)
    else:
        yield path, value


def read(release, part):
    return yaml.safe_load((FOLDER / release / f"{part}.yaml").read_text())


def write(release, part, facts):
    listed = {subject: sorted(each) for subject, each in facts.items()}
    is_short = all(len(fact) < 60 for each in listed.values() for fact in each)
    text = yaml.safe_dump(listed, default_flow_style=None if is_short else False, width=200)
    (FOLDER / release / f"{part}.yaml").write_text(text)


def breaks(golden, today):
    """What `golden` has and `today` lacks, in words."""
    for subject, facts in golden.items():
        if subject not in today:
            yield f"{subject}: it is gone"
        elif lost := set(facts) - today[subject]:
            new = sorted(today[subject] - set(facts))
            yield f"{subject}: lost {sorted(lost)}" + (f", and now has {new}" if new else "")


def assert_none(found, release):
    listed = "".join(f"\n  {each}" for each in found)
    assert not listed, f"this breaks what {release} released; restore it in the source:{listed}"
