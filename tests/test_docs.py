"""The docs' links, and the paths by which the docs and the source name each other."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt
from markdown_it.token import Token

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PACKAGE = ROOT / "src/hotplate"
CONTRIBUTING = [ROOT / "CONTRIBUTING.md", *sorted(DOCS.glob("contributing/*.md"))]
PAGES = [
    *sorted(ROOT.glob("*.md")),
    *sorted(DOCS.rglob("*.md")),
    ROOT / "examples/more/README.md",
    ROOT / "tests/lab/README.md",
]
SOURCE_SUFFIXES = {".py", ".cjs", ".mjs", ".js", ".yaml", ".toml", ".sh"}


def short(path: Path) -> str:
    return str(path.relative_to(ROOT))


def blocks(page: Path) -> list[Token]:
    return MarkdownIt().enable("table").parse(page.read_text())


def inlines(page: Path) -> Iterator[Token]:
    for block in blocks(page):
        yield from block.children or ()


def anchors(page: Path) -> set[str]:
    """The anchors that GitHub gives to a page's headings."""
    tokens, seen, found = blocks(page), Counter[str](), set()
    for opening, heading in itertools.pairwise(tokens):
        if opening.type == "heading_open":
            text = "".join(each.content for each in heading.children)
            slug = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            found.add(f"{slug}-{seen[slug]}" if seen[slug] else slug)
            seen[slug] += 1
    return found


def links(page: Path) -> Iterator[tuple[Path, str]]:
    """The file and the anchor of each relative link and image."""
    for token in inlines(page):
        if address := token.attrGet("href") or token.attrGet("src"):
            url = urlsplit(address)
            if not url.scheme:
                yield (page.parent / unquote(url.path or page.name)).resolve(), url.fragment


def broken_links(page: Path) -> list[str]:
    return [
        f"{target.name}#{anchor}".removesuffix("#")
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]


def missing_paths(page: Path) -> list[str]:
    """Code spans that look like source paths, but are in neither the repository nor the package.

    A bare file name may be anywhere in the source or the tests. Capitals mark a placeholder.
    """
    tops = {each.name for folder in (ROOT, PACKAGE) for each in folder.iterdir() if each.is_dir()}
    missing = []
    for span in (each.content for each in inlines(page) if each.type == "code_inline"):
        if not re.fullmatch(r"[a-z_.][a-z0-9_.*/-]*", span):
            continue
        top, slash, _ = span.partition("/")
        if slash and (top in tops or Path(span).suffix in SOURCE_SUFFIXES):
            found = [*ROOT.glob(span), *PACKAGE.glob(span)]
        elif span.endswith((".py", ".cjs")):
            found = [*PACKAGE.rglob(span), *(ROOT / "tests").rglob(span)]
        else:
            continue
        if not found:
            missing.append(span)
    return missing


@pytest.mark.parametrize("page", PAGES, ids=short)
def test_links_and_anchors_resolve(page):
    assert broken_links(page) == []


@pytest.mark.parametrize("page", CONTRIBUTING, ids=short)
def test_source_paths_in_the_contributing_pages_exist(page):
    assert missing_paths(page) == []


@pytest.mark.parametrize("index", [ROOT / "README.md", DOCS / "README.md"], ids=short)
def test_the_indexes_list_every_page(index):
    listed = {target for target, _ in links(index)}
    assert [short(page) for page in DOCS.glob("*/*.md") if page.resolve() not in listed] == []


def test_pages_that_the_source_names_exist():
    folders = [ROOT / name for name in ("src", "bench", "chart", "examples", "tests")]
    files = [each for top in folders for each in top.rglob("*") if each.suffix in SOURCE_SUFFIXES]
    missing = [
        f"{short(file)}: {page}"
        for file in [*files, ROOT / "Makefile", ROOT / "pyproject.toml"]
        if file.is_file()
        for page in re.findall(r"(?<![\w/])docs/[\w/-]+\.md", file.read_text(errors="replace"))
        if not (ROOT / page).exists()
    ]
    assert missing == []


def test_the_checks_find_mistakes(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# `top`, again\n\n## Twice\n\n## Twice\n\n"
        "[a](#top-again) [b](page.md#twice-1) [c](https://example.org/x) [d](#twice-2)\n\n"
        "| Table |\n| --- |\n| [e](gone.md) ![f](gone.png) |\n\n"
        "`engine/core.py` `core.py` `tests/lab` `/fn/hello` `backends/NAME/plugin.py`\n"
        "`engine/gone.py` `gone.py` `gone/core.py` `tests/gone`\n"
    )
    assert broken_links(page) == ["page.md#twice-2", "gone.md", "gone.png"]
    assert missing_paths(page) == ["engine/gone.py", "gone.py", "gone/core.py", "tests/gone"]
