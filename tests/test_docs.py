"""The manual's links lead somewhere, and its Python examples run as printed."""

import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

CHECKOUT = Path(__file__).parents[1]
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]


def blocks(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them from the headings."""
    found = blocks(page)
    titles = [found[i + 1].content for i, block in enumerate(found) if block.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    parts = [part for block in blocks(page) for part in block.children or []]
    addresses = [part.attrs[key] for part in parts for key in ("href", "src") if key in part.attrs]
    for path, _, anchor in (address.partition("#") for address in addresses if "://" not in address):
        yield (page.parent / path if path else page), anchor


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        (page.name, target.name, anchor)
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) <= {target for target, _ in links(PAGES[0])}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.slow
def test_the_python_examples_run_without_a_warning(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pages = CHECKOUT / "docs/python.md", CHECKOUT / "README.md"
    examples = [block.content for page in pages for block in blocks(page) if block.info == "python"]
    exec("\n".join(examples), {})
    assert capsys.readouterr().out.startswith("complete")
    assert Path("figures/alignment.png").exists()
