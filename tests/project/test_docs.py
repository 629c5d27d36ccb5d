"""Runs each page's `python` and `sh` blocks in order, and follows its links."""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def snippets(page):
    return [token for token in tokens(page) if token.type == "fence" and token.info in ("python", "sh")]


def as_script(page):
    """One Python program, whose line numbers are the page's."""
    lines = []
    for block in snippets(page):
        lines += [""] * (block.map[0] + 1 - len(lines))
        if block.info == "python":
            lines += block.content.splitlines()
        else:
            lines.append(
                f"__import__('subprocess').check_call({['bash', '-exo', 'pipefail', '-c', block.content]})"
            )
    return "\n".join(lines)


def run_page(page, folder):
    script = folder / "docs_page.py"
    script.write_text(as_script(page), "utf-8")
    environment = os.environ | {"PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])}
    return subprocess.run(
        [sys.executable, script], cwd=folder, env=environment, stdin=subprocess.DEVNULL, check=False
    ).returncode


def links(page):
    inline = [child for token in tokens(page) for child in token.children or ()]
    return [target for child in inline if (target := child.attrGet("href") or child.attrGet("src"))]


def anchors(page):
    """As GitHub derives them from headings."""
    found = tokens(page)
    titles = [found[index + 1].content for index, token in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def broken_links(page):
    for link in map(urlsplit, links(page)):
        target = page.parent / unquote(link.path) if link.path else page
        if not link.scheme and not (
            target.exists() and (not link.fragment or unquote(link.fragment) in anchors(target))
        ):
            yield link.geturl()


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(snippets, PAGES)), ids=lambda page: page.name)
def test_snippets_run(page, user_folder):
    assert run_page(page, user_folder) == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    assert not list(broken_links(page))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_block_escapes_the_runner_by_its_label(page):
    labels = {token.info for token in tokens(page) if token.type == "fence"}
    assert not labels & {"", "bash", "py", "python3", "shell"}


def test_readme_links_to_every_page():
    linked = {urlsplit(link).path for link in links(ROOT / "README.md")}
    assert {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")} <= linked


@pytest.mark.parametrize(
    ("last_block", "status"),
    [
        ("python\nassert name == open('file').read()", 0),
        ("python\nassert not name", 1),
        ("sh\nfalse | cat\ntrue", 1),
    ],
)
def test_the_runner_shares_names_and_files_and_notices_failure(tmp_path, last_block, status):
    page = tmp_path / "page.md"
    page.write_text(f"```python\nname = 'a'\n```\n```sh\nprintf a > file\n```\n```{last_block}\n```\n")
    assert run_page(page, tmp_path) == status


def test_the_link_check_notices_missing_files_and_headings(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `b`\n[1](#a-b) [2](page.md#c) ![3](gone.svg) [4](https://example.org)")
    assert list(broken_links(page)) == ["page.md#c", "gone.svg"]


def test_the_architecture_page_names_only_paths_that_exist():
    folders = ("edge_gru", "export", "kernels", "tests", "docs", "bench", "examples")
    paths = "\n".join(f"{path.as_posix()}/" for folder in folders for path in (ROOT / folder).glob("**/*"))
    named = re.findall(
        r"(?<![\w./])[a-z][a-z0-9_/]*(?:/(?![\w.])|\.(?:py|[ch])\b)",
        (ROOT / "docs/architecture.md").read_text("utf-8"),
    )
    assert named
    assert [name for name in named if f"/{name.rstrip('/')}/" not in paths] == []
