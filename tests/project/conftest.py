import pytest

from hotplate.artifacts.snapshots import digest
from hotplate.model.function import Code
from hotplate.project.load import LoadContext, load_project
from tests.support.files import write_files


@pytest.fixture
def project_of(tmp_path):
    """Loads a project of these files. Its `snapshotted` has the names of all that was copied."""

    def load(files, path="", **variables):
        def snapshot(listed):
            load.snapshotted |= {file.name for file in listed}
            return Code(digest(listed), "")

        return load_project(write_files(tmp_path, files) / path, LoadContext(snapshot, variables))

    load.snapshotted = set()
    return load
