"""Time and peak memory of the billiard on its usual sample and on ten times as much, each in a new process.

Arguments are overrides, as for `carom train`. PACS must be under CAROM_DATA.
"""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from setting import PACS, planned, timed, warmed_up

from carom.billiard.geometry.play import advance, launch
from carom.billiard.sample import sample_objective
from carom.engine.memory import peak_memory, reset_peak_memory


def measure(overrides: list[str]) -> str:
    settings, model, data = warmed_up(overrides)
    objective, billiard = sample_objective(model, data.sample, data.runtime), settings.billiard
    reset_peak_memory(data.runtime.device)
    basis, trajectory = timed(partial(launch, objective, billiard))
    bounce, trajectory = timed(partial(advance, trajectory, objective, billiard))
    [wall], images = trajectory.walls, data.sample.images
    return (
        f"{images:,} images: a basis of K={billiard.K} in {basis:.1f} s, and a bounce in {bounce:.1f} s "
        f"({wall.loss_passes:.2f} loss and {wall.gradient_passes} gradient passes). "
        f"Peak memory: {peak_memory(data.runtime.device) / 1e6:,.0f} MB."
    )


if __name__ == "__main__":
    usual = planned([*PACS, *sys.argv[1:]]).sample_size
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        # Each further vector is one more pass, so one shows the trend.
        for line in pool.map(measure, [["K=1", *sys.argv[1:], f"sample_size={n * usual}"] for n in (1, 10)]):
            print(line, flush=True)
