"""Where one density has its mass: its panels, wells, kinks and tails."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gibbs._base.arrays import Array
from gibbs._core import LOG_PARTITION, evaluate
from gibbs._model.family import Family
from gibbs._native.quadrature import Surveyor

from .problem import DEFAULT_RTOL, Problem


class Tail(NamedTuple):
    """One end of a density."""

    end: float  # the farthest point at which the energy is finite, or the support's end
    exponent: float  # a, where the energy goes like a * log|y| there; NaN at a closed end
    log_rest: float  # the log of the mass beyond the last panel


class Survey(NamedTuple):
    """What an integration learned. Masses are not normalised, and a panel of integers is [low, high)."""

    log_z: float
    error: float
    edges: Array
    log_masses: Array
    mode: float
    modes: Array
    breaks: Array
    poles: Array
    tails: tuple[Tail, Tail]


def survey(
    family: Family,
    f: float = 0.0,
    scale: float = 1.0,
    shapes: Sequence[float] = (),
    rtol: float = DEFAULT_RTOL,
) -> Survey:
    """Integrate one density, and report its layout."""
    problem = Problem(family, rtol, dense_scan=True)
    surveyor = Surveyor(problem)
    parameters = tuple(map(float, (f, scale, *shapes)))
    evaluate(surveyor, LOG_PARTITION, (0.0, *parameters))
    if surveyor.findings is None:
        raise ValueError(f"f and scale must be finite, and no shape may be NaN; got {parameters}")
    panels, result = surveyor.findings["panels"], surveyor.findings["result"]
    # Stretches without mass have no panel of their own.
    edges = np.unique(panels[:, :2])
    log_masses = np.full(len(edges) - 1, -np.inf)
    log_masses[np.searchsorted(edges, panels[:, 0])] = panels[:, 2] - result["base"]
    if problem.kind == "finite":
        edges = np.append(problem.values, np.inf)[edges.astype(int)]
    left, right = (
        Tail(tail["end"], tail["exponent"], tail["log_rest"] - result["base"])
        for tail in surveyor.findings["tails"]
    )
    modes = surveyor.findings["modes"]
    return Survey(
        log_z=result["log_mass"] - result["base"],
        error=result["error"],
        edges=edges,
        log_masses=log_masses,
        mode=result["mode"],
        modes=modes if len(modes) else np.array([result["mode"]]),
        breaks=np.unique(surveyor.findings["breaks"]),
        poles=np.unique(surveyor.findings["poles"]),
        tails=(left, right),
    )
