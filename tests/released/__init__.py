"""Holds hotplate to what its releases have promised.

Each folder in `golden` was recorded from the release that it is named after, and is never edited.
A YAML file there lists subjects, each with its facts. A test observes today's hotplate in the same
way, and fails if a subject or a fact has gone. New ones pass. `state.tar.gz` is a state folder that
the release wrote, and `state.json` is what it then said of its contents.

To add a release, check it out elsewhere, run `make test ARGS=--version` there to make its `.venv`,
and run this from the root of this checkout. It needs `helm` and the lab:

    HOTPLATE_TEST_SERVICES='docker kubernetes' tests/lab/lab exec -- \\
        RELEASE/.venv/bin/python -m tests.released NAME [PART...]

A change to how a part is observed calls for recording that part again, from every release.
"""
