"""A report as plain text."""

import textwrap
from collections.abc import Iterable, Sequence

from tabulate import DataRow, TableFormat, tabulate
from wcwidth import wcswidth

from carom.report.compose import Report, compose
from carom.report.document import Block, Bullets, Heading, Paragraph, Table, visible

_WIDTH = 100


def render(report: Report) -> str:
    return text_of(compose(report))


def text_of(blocks: Iterable[Block]) -> str:
    """Writes blocks as plain text, and leaves out figures."""
    return "\n\n".join(filter(None, map(_block, blocks))) + "\n"


def _block(block: Block) -> str:
    match block:
        case Heading(level, text):
            return f"{visible(text)}\n{'#=-'[level - 1] * wcswidth(visible(text))}"
        case Paragraph(text):
            return textwrap.fill(visible(text), _WIDTH)
        case Bullets(items):
            return "\n".join(f"- {visible(item)}" for item in items)
        case Table(rows):
            return table(rows)
    return ""


def table(rows: Sequence[Sequence[str]], gap: int = 3) -> str:
    """Aligns rows of text in columns that are `gap` spaces apart: the first to the left, others right."""
    line = DataRow("", " " * gap, "")
    plain = TableFormat(
        None, None, None, None, headerrow=line, datarow=line, padding=0, with_header_hide=None
    )
    # The header goes in as an ordinary row, since tabulate would widen its cells.
    return tabulate(
        [list(map(visible, row)) for row in rows],
        tablefmt=plain,
        stralign="right",
        colalign=["left"],
        disable_numparse=True,
        preserve_whitespace=True,
    )
