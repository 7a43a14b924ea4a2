"""The ways a trajectory ends."""

from enum import StrEnum


class Status(StrEnum):
    ROLLING = "rolling"
    COMPLETE = "complete"
    NO_WALL = "no_wall"
    CLIFF = "cliff"
    GRAZING = "grazing"
    NO_NORMAL = "no_normal"
    ZERO_GRADIENT = "zero_gradient"

    @property
    def meaning(self) -> str:
        return {
            Status.ROLLING: "more bounces are to come",
            Status.COMPLETE: "every bounce was made",
            Status.NO_WALL: "the loss never reaches the threshold in this direction",
            Status.CLIFF: "the loss jumps past the threshold or stops being finite, so there is no wall",
            Status.GRAZING: "the ball runs along the wall without striking it",
            Status.NO_NORMAL: "the wall's normal has no part in the subspace",
            Status.ZERO_GRADIENT: "the gradient is zero, so it gives no direction",
        }[self]
