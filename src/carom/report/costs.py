"""What a row's runs cost."""

from collections.abc import Callable, Sequence
from statistics import fmean

from carom.report.runs import Run


def costs(runs: Sequence[Run]) -> dict[str, float | None]:
    """A figure is None unless every run recorded it. Passes are a run's mean."""

    def over(key: str, combine: Callable[[list[float]], float]) -> float | None:
        values = [run.cost[key] for run in runs if key in run.cost]
        return combine(values) if len(values) == len(runs) else None

    passes = ("batch_gradient_passes", "batch_loss_passes", "gradient_passes", "loss_passes")
    return {
        "runs": len(runs),
        "seconds_a_run": over("seconds", fmean),
        "seconds_in_all": over("seconds", sum),
        "peak_memory_bytes": over("peak_memory_bytes", max),
        **{key: over(key, fmean) for key in passes},
    }
