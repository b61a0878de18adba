import gzip
import io
import tarfile

from tests.support.server import hotplate


def succeed(*arguments, **more):
    done = hotplate(*arguments, **more)
    assert done.returncode == 0, done.err
    return done


def refusal(*arguments, **more):
    done = hotplate(*arguments, **more)
    assert (done.returncode, "Traceback" in done.err) == (1, False), done.err
    return done.err


def contents(folder):
    """Every path within a folder, with the bytes of each file."""
    return {
        str(each.relative_to(folder)): each.is_file() and each.read_bytes()
        for each in folder.rglob("*")
    }


def members(backup):
    """Each member of a backup, with its content."""
    with tarfile.open(fileobj=io.BytesIO(backup)) as tar:
        return [(each, tar.extractfile(each).read() if each.isreg() else b"") for each in tar]


def packed(entries):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for member, content in entries:
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return gzip.compress(buffer.getvalue())
