"""A figure's name, caption and data. Nothing is drawn until asked, so matplotlib is not loaded for text."""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

from carom.records.measurement import Table
from carom.report.document import Picture

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class FigureSpec:
    """`name` is safe as a file's. `drawer` is a function under this package, which takes `content`."""

    name: str
    caption: str
    rows: Table
    drawer: str
    content: Any

    @property
    def picture(self) -> Picture:
        return Picture(self.caption, self.draw)

    def draw(self) -> "Figure":
        module, _, function = self.drawer.rpartition(".")
        figure: Figure = getattr(import_module(f"{__package__}.{module}"), function)(self.content)
        return figure
