"""Running one part of an analysis by its name: alignment, connectivity or landscape."""

import warnings

from carom.billiard.analysis.alignment import alignment
from carom.billiard.analysis.connectivity import connectivity
from carom.billiard.analysis.landscape import landscape
from carom.billiard.analysis.settings import AnalysisSettings
from carom.billiard.analysis.subject import Subject
from carom.errors import InputError
from carom.records.measurement import Measurement


def measure(part: str, subject: Subject, settings: AnalysisSettings) -> Measurement | None:
    """Measures one part. Returns None, with a warning, if the trajectory has nothing for it to measure."""
    trajectory = subject.trajectory
    if not len(trajectory.table.basis):
        raise InputError("The training gradient is zero at the start, so there is no subspace to analyse.")
    if part == "connectivity" and not len(trajectory):
        why = trajectory.status.meaning if subject.billiard.bounces else "bounces=0"
        warnings.warn(f"The ball reached no wall ({why}), so there is no connectivity.", stacklevel=2)
        return None
    if part == "landscape" and len(trajectory.table.basis) < 2:
        warnings.warn("The subspace is a line, so there is no landscape.", stacklevel=2)
        return None
    parts = {"alignment": alignment, "connectivity": connectivity, "landscape": landscape}
    return parts[part](subject, settings)
