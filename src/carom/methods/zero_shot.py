"""Zero-shot CLIP (Radford et al., 2021)."""

from carom.methods.training_free import TrainingFree


class ZeroShot(TrainingFree):
    """Scores the head that the class names give, on the backbone as it is."""

    text_head = True
