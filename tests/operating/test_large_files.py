"""A large file that has not changed is neither sent nor stored again."""

import hashlib
import io
import os
import random
import zipfile

import pytest

from hotplate.artifacts.snapshots import Snapshots
from hotplate.artifacts.source import Source, list_files
from hotplate.fronts.native.uploads import UploadStore
from hotplate.model.limits import Limits
from hotplate.model.units import MIB
from tests.operating.test_deploys import kill, zipped
from tests.support.files import write_files

MODEL = random.Random(0).randbytes(MIB)
DIGEST = hashlib.sha256(MODEL).hexdigest()
READS = "import hashlib\ndef handler(request): return %r + hashlib.sha256(open('m/model', 'rb').read()).hexdigest()"


def copies(folder):
    """How often the model is on the disk."""
    files = (each.stat() for each in folder.rglob("*") if each.is_file())
    return len({each.st_ino for each in files if each.st_size >= MIB})


def referring(*names):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for member in map(zipfile.ZipInfo, names):
            member.comment = f"hotplate-sha256:{DIGEST}".encode()
            archive.writestr(member, b"")
    return buffer.getvalue()


def keep(uploads, archive):
    with uploads.receiving() as received:
        received.write(archive)
        return uploads.keep(received)


def test_a_model_is_sent_and_stored_once(serve, tmp_path):
    def deploy(text):
        done = server.cli("deploy", write_files(folder, {"f.py": READS % text}))
        assert done.returncode == 0, done.err
        assert server.call("f").text == text + DIGEST

    folder = write_files(tmp_path / "site", {"m/model": MODEL})
    server = serve({"unused": ""}, path=None)
    deploy("one")
    kill(server)
    server = serve({}, "--max-archive-size", "10Ki", path=None)
    deploy("one")
    deploy("two")
    assert [each["version"] for each in server.api("deploys")] == [2, 1]
    assert (copies(server.state / "uploads"), copies(server.state / "snapshots")) == (1, 1)
    server.ask("POST", "deploys/f/rollback")
    assert server.call("f").text == f"one{DIGEST}"
    server.ask("DELETE", "deploys/f")
    assert not list(server.state.glob("uploads/*"))


def test_a_file_that_is_sent_again_is_stored_once_and_lasts_as_long_as_any_upload(tmp_path):
    uploads = UploadStore(tmp_path, Limits())
    first, second = (keep(uploads, zipped({"a": MODEL, "b": MODEL, "f": each})) for each in "12")
    assert copies(tmp_path) == 1
    uploads.remove([first])
    uploads.prune([second], [], partials=True)
    assert (uploads.unpacked(second) / "b").read_bytes() == MODEL


def test_a_damaged_file_is_asked_for_again_and_mended_for_every_upload(tmp_path):
    uploads = UploadStore(tmp_path, Limits())
    first = keep(uploads, zipped({"model": MODEL}))
    (uploads.unpacked(first) / "model").write_bytes(bytes(MIB))
    assert uploads.large_files.find(DIGEST) is None
    with pytest.raises(ValueError, match="'model' is missing or damaged; deploy it again"):
        uploads.unpacked(first)
    keep(uploads, zipped({"renamed": MODEL}))
    assert (uploads.unpacked(first) / "model").read_bytes() == MODEL


def test_a_file_that_is_left_out_must_be_known_and_counts_towards_the_limit(tmp_path):
    uploads = UploadStore(tmp_path, Limits(source_size=2 * MIB))
    with pytest.raises(ValueError, match="'a' was left out, but is not on the server"):
        keep(uploads, referring("a"))
    assert not os.listdir(tmp_path)
    assert keep(uploads, zipped({"a": MODEL})) == keep(uploads, referring("a"))
    with pytest.raises(ValueError, match="over 100,000 files or 2 MiB"):
        keep(uploads, referring("a", "b", "c"))


def test_a_zip_of_an_earlier_release_has_its_large_files_in_it(tmp_path):
    write_files(tmp_path, {"0123.zip": zipped({"model": MODEL})})
    assert (UploadStore(tmp_path, Limits()).unpacked("0123") / "model").read_bytes() == MODEL


def test_snapshots_share_a_file_until_it_changes_or_is_damaged(tmp_path):
    folder, snapshots = tmp_path / "snapshots", Snapshots(tmp_path / "snapshots")

    def take(**files):
        source = Source(write_files(tmp_path / "p", files))
        return folder / snapshots.take(list_files(source, [], Limits())).digest / "model"

    first, second = take(model=MODEL, f="1"), take(f="2")
    assert (first != second, copies(folder)) == (True, 1)
    second.chmod(0o644)
    second.write_bytes(bytes(MIB))
    assert take(f="3").read_bytes() == MODEL
    assert take(model=MODEL[::-1]).read_bytes() == MODEL[::-1]
    (tmp_path / "p/model").chmod(0o755)
    assert take().stat().st_mode & 0o777 == 0o555
    snapshots.prune([])
    assert copies(folder) == 0
