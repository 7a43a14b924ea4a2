"""A report as GitHub's Markdown."""

import re

from carom.report.compose import Report, compose
from carom.report.document import Block, Bullets, Heading, Paragraph, Table, visible

# An underscore inside a word is no emphasis.
_SPECIAL = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")


def render(report: Report) -> str:
    return "\n\n".join(filter(None, map(_block, compose(report)))) + "\n"


def _text(text: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", visible(text).strip())


def _block(block: Block) -> str:
    match block:
        case Heading(level, text):
            return f"{'#' * level} {_text(text)}"
        case Paragraph(text):
            return _text(text)
        case Bullets(items):
            return "\n".join(f"- {_text(item)}" for item in items)
        case Table(rows):
            header, *body = (f"| {' | '.join(map(_text, row))} |" for row in rows)
            return "\n".join([header, "|---|" + "--:|" * (len(rows[0]) - 1), *body])
    return ""
