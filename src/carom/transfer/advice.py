"""What the user of a finished transfer must know: why to doubt its model, and what may serve better."""

from collections.abc import Iterator

from carom.data.names import counted, some
from carom.records.transfer import Transfer

_LEAST_TEST = 10
# A tiny task's epoch is a step or two, and enough of them fit nearly all its images.
_LEAST_TINY_FIT = 0.8


def caveats(record: Transfer) -> Iterator[str]:
    """Yields a sentence for each reason to doubt the model or its accuracy."""
    name, splits = record.target, record.data["splits"]
    if record.data.get("selection") == "last":
        source = " and best_single's source" if record.weighting == "best_single" else ""
        yield (
            f"{name} has {counted(splits['val'], 'validation image')}, too few to choose an epoch{source}, "
            "so the model is that of the last epoch."
        )
    if not splits["test"]:
        yield f"{name} needs all its images for training, so its model was not tested."
    elif splits["test"] < _LEAST_TEST:
        yield f"{name} has {counted(splits['test'], 'test image')}, so its test accuracy says little."
    if failure := _failure(record):
        yield f"warning: the model of {record.weighting} on {name} {failure} Raise epochs, or change lr."


def pointers(record: Transfer) -> Iterator[str]:
    """Yields the command that suits the task better, if one does."""
    if known := [share.name for share in record.sources if share.shares_labels]:
        yield (
            f"{record.target} has the classes of {some(known)}, and a transfer starts its head anew. To keep "
            "what they taught, make a MODEL from their images with `carom fit`, and give it this task's "
            "with `carom adapt MODEL --labels DATA -o NEW`."
        )
    elif record.data.get("tiny") or _failure(record):
        yield (
            f"For {record.target}, try `carom fit DATA -o MODEL`, which trains on all the images and suits "
            "small tasks."
        )


def _failure(record: Transfer) -> str | None:
    if record.epoch == 0:
        return "is untrained, and gives every image one class: no epoch beat the start on validation."
    # Older records lack these.
    accuracy, chance = record.data.get("train_accuracy"), record.data.get("train_chance")
    if accuracy is not None and accuracy <= chance:
        return (
            f"is no better than chance on its own training images: {accuracy:.1%}, where always naming the "
            f"commonest class gives {chance:.1%}."
        )
    if accuracy is not None and record.data["tiny"] and accuracy < _LEAST_TINY_FIT:
        return (
            f"is undertrained: after {counted(record.epoch, 'epoch')}, it gets only {accuracy:.1%} of its "
            "own few training images right."
        )
    guess = 1 / len(record.data["classes"])
    if record.test_accuracy is not None and record.test_accuracy <= guess:
        return f"is no better on the test split than guessing, which gives {guess:.1%}."
    return None
