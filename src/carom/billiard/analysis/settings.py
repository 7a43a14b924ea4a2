"""What an analysis is asked to measure. Free of torch, so that a sweep can check it before any job."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from carom.errors import InputError, require_choice, require_integer
from carom.models.backbones.locate import weights_digest
from carom.records.identity import billiard_of, subspace_of

PARTS = ("alignment", "connectivity", "landscape")
MOST_GRID = 201


@dataclass(frozen=True)
class AnalysisSettings:
    """docs/analysis.md describes each. `eigen_products` is None for eight a dimension."""

    parts: tuple[str, ...]
    eigen_products: int | None
    chord_points: int
    grid: int
    plane: str

    def __post_init__(self) -> None:
        if not self.parts:
            raise InputError(f"parts must name one or more of {', '.join(PARTS)}.")
        for part in self.parts:
            require_choice("Each of parts", part, PARTS)
        if self.eigen_products is not None:
            require_integer("eigen_products", self.eigen_products, least=0)
        require_integer("chord_points", self.chord_points, least=1)
        require_integer("grid", self.grid, least=4)
        if self.grid > MOST_GRID:
            raise InputError(f"grid must be at most {MOST_GRID}, not {self.grid}: it is the points a side.")
        require_choice("plane", self.plane, ("bounce", "path", "target"))

    def eigen_budget(self, K: int) -> int:
        return 8 * K if self.eigen_products is None else self.eigen_products


@dataclass(frozen=True)
class AnalysisConfig:
    """With two `models`, only the barrier between them is measured."""

    analysis: AnalysisSettings
    gradient_images: int | None
    images: int | None
    models: tuple[Path, ...] = ()

    def __post_init__(self) -> None:
        for name in ("gradient_images", "images"):
            if getattr(self, name) is not None:
                require_integer(f"analysis.{name}", getattr(self, name), least=1)

    def parts(self, run: dict[str, Any]) -> dict[str, dict[str, Any]]:
        """Each part that is asked for, with the settings that affect it. `run` is the run's identity."""
        asked = self.analysis
        on_points = {"images": self.images, "grid": asked.grid}
        if self.models:
            return {"barrier": _with(run, on_points | {"models": list(map(weights_digest, self.models))})}
        gradient = {"gradient_images": self.gradient_images}
        parts = {
            "alignment": _with(subspace_of(run), gradient | {"eigen_products": asked.eigen_budget(run["K"])}),
            "connectivity": _with(billiard_of(run), on_points | {"chord_points": asked.chord_points}),
            "landscape": _with(
                billiard_of(run),
                on_points | {"plane": asked.plane} | (gradient if asked.plane == "target" else {}),
            ),
        }
        return {part: settings for part, settings in parts.items() if part in asked.parts}


def _with(run: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    return run | {f"analysis.{key}": value for key, value in own.items()}
