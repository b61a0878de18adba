import codecs

import pytest

from hotplate.documents.text import MAX_FILE_SIZE, decode_text, read_text
from hotplate.model.errors import SetupError


@pytest.fixture
def read(tmp_path):
    def read(data):
        (file := tmp_path / "notes.txt").write_bytes(data)
        warnings = []
        return read_text(file, warnings.append), [
            each.removeprefix(f"{file}:") for each in warnings
        ]

    return read


@pytest.mark.parametrize("text", ["", "§", "café", "→ 日本 😀\r\n", '<meta charset="koi8-r">é'])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ],
)
def test_unicode_is_read_without_its_mark_or_a_warning(read, text, mark, encoding):
    assert read(mark + text.encode(encoding)) == (text, [])


@pytest.mark.parametrize("text", ["café", "€", "“£5”", "café½"])
def test_other_text_is_windows_1252_with_a_warning(read, text):
    warning = "2: this is not UTF-8, so it was read as Windows-1252"
    assert read(f"a\n{text}".encode("cp1252")) == (f"a\n{text}", [warning])
    with pytest.raises(UnicodeDecodeError):
        decode_text(text.encode("cp1252"))


def test_a_mark_is_no_part_of_text_that_belies_it(read):
    assert read(codecs.BOM_UTF8 + b"caf\xe9")[0] == "café"


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(SetupError, match=r"cannot read .*gone: No such file"):
        read_text(tmp_path / "gone")


def test_a_file_is_bounded(read):
    assert len(read(b"#" * MAX_FILE_SIZE)[0]) == MAX_FILE_SIZE
    with pytest.raises(SetupError, match=r"notes\.txt is over the limit of 16"):
        read(b"#" * (MAX_FILE_SIZE + 1))
