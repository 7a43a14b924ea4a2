"""A report as one HTML page that needs no other file, and runs no script."""

import base64
from collections.abc import Iterator, Sequence
from functools import partial

from jinja2 import Environment, PackageLoader, StrictUndefined

from carom.progress import progress_bar
from carom.report.compose import Report, compose
from carom.report.document import Block, Bullets, Chart, Heading, Paragraph, Picture, Table, visible
from carom.report.figures import dots, rendered


def render(report: Report) -> str:
    return page("carom report", compose(report))


def page(title: str, blocks: Sequence[Block]) -> str:
    """Returns a page of the blocks, with their figures inside it. `title` is for the browser's tab."""
    with progress_bar("drawing", "blocks", len(blocks), brief=True) as bar:

        def counted() -> Iterator[Block]:
            for block in blocks:
                yield block
                bar.update()

        return _environment().get_template("report.html.jinja").render(title=title, blocks=counted())


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("carom.report", "formats"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(visible=visible, svg_url=_svg_url)
    environment.tests.update(
        heading=lambda block: isinstance(block, Heading),
        paragraph=lambda block: isinstance(block, Paragraph),
        bullets=lambda block: isinstance(block, Bullets),
        table=lambda block: isinstance(block, Table),
    )
    return environment


def _svg_url(block: Chart | Picture) -> str:
    """Draws a figure, and returns it as a data URL."""
    draw = partial(dots, block) if isinstance(block, Chart) else block.draw
    return f"data:image/svg+xml;base64,{base64.b64encode(rendered(draw, 'svg')['svg']).decode()}"
