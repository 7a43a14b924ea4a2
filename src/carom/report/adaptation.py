"""What `carom adapt` changed, in words."""

from dataclasses import dataclass, field
from typing import NamedTuple

from carom.data.names import counted, some
from carom.report.document import Block, Paragraph, Table
from carom.report.formats.terminal import text_of

_LISTED = 15


class ClassCounts(NamedTuple):
    """A class's labelled images, and how many of all the images were given to it before and after."""

    labels: int
    before: int
    after: int


@dataclass(frozen=True)
class AdaptReport:
    """Whether the model `changed`, or else the `reason`; and the numbers of images that were used.

    `strength` is the share of the way from the old head to the site's.
    """

    changed: bool
    labelled: int
    unlabelled: int
    warnings: list[str]
    reason: str | None = None
    strength: float = 0.0
    changed_answers: int = 0
    classes: dict[str, ClassCounts] = field(default_factory=dict)

    def __str__(self) -> str:
        if not self.changed:
            return text_of(
                [Paragraph(f"Nothing was changed: there is too little evidence. {self.reason}")]
            ).rstrip()
        kinds = (("labelled image", self.labelled), ("unlabelled image", self.unlabelled))
        used = " and ".join(counted(count, kind) for kind, count in kinds if count)
        text = f"Adapted the head to {used}. It now answers differently on {self.changed_answers:,} of them."
        if self.strength < 0.95:
            text += (
                f" It moved {self.strength:.0%} of the way, since the images may not show all classes well."
            )
        if self.labelled and (missing := [name for name, own in self.classes.items() if not own.labels]):
            text += f" The classes without labels ({some(missing, 4)}) follow the site's shift as a whole."
        moved = sorted(self.classes.items(), key=lambda pair: -abs(pair[1].after - pair[1].before))
        rows = [[name, *(f"{count:,}" for count in own)] for name, own in moved[:_LISTED]]
        first = "class" if len(moved) <= _LISTED else f"the {_LISTED} classes that changed most"
        blocks: list[Block] = [
            Paragraph(text),
            Table([[first, "labels", "answers before", "answers after"], *rows]),
            Paragraph(
                "To see whether it helped, `carom evaluate` both models on other labelled images of the site."
            ),
        ]
        return text_of(blocks).rstrip()
