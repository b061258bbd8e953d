"""An estimated covariance in the solver's coordinates, with what it takes to test by it."""

from __future__ import annotations

import dataclasses
import math

import numpy as np
import scipy.linalg

from gibbs._base import linalg
from gibbs._base.arrays import Array

from .reference import Reference, Satterthwaite

KINDS = ("sandwich", "model", "HC0", "HC1", "HC3")
_UNSEEN = (
    "the groups cannot estimate the error of {what}: it rests on what a single group has to itself, as a "
    "dummy for that group does, and the fit leaves no residual there. Contrasts within the groups are sound"
)
_NEGATIVE = 'the two-way variance of {what} is negative, as it can be with few groups; use kind="sandwich"'


def check_kind(kind: str, groups: object, lags: object) -> None:
    if not isinstance(kind, str) or kind not in KINDS:
        raise ValueError(f'kind must be "sandwich", "model", "HC0", "HC1" or "HC3"; got {kind!r}')
    if kind == "model" and (groups is not None or lags is not None):
        name = "lags" if groups is None else "groups"
        raise ValueError(f'{name} needs kind="sandwich": the model takes its rows to be independent')


@dataclasses.dataclass(frozen=True)
class Covariance:
    """Contrasts are rows. A shape at a boundary has zeros."""

    matrix: Array
    references: tuple[Satterthwaite, ...] = ()  # of which the most cautious holds
    floor: Array | None = None  # no contrast has a lower variance than by this
    blind: tuple[Array, Array] | None = (
        None  # the working covariance that the groups cannot see, and all of it
    )
    df: float | Array = math.inf  # without references: for every contrast, or for each reported parameter

    def reference(self, contrasts: Array) -> Reference:
        if self.references:
            return min(next(reference(contrasts, len(contrasts))) for reference in self.references)
        df = float(np.min(self.df, initial=math.inf))
        return Reference(df, trace_df=df)

    def parameter_dfs(self, slopes: Array, wanted: list[int]) -> Array:
        if self.references:
            runs = [slopes[wanted[first : first + 64]] for first in range(0, len(wanted), 64)]
            return np.min([[r.df for run in runs for r in each(run, 1)] for each in self.references], axis=0)
        return np.broadcast_to(self.df, len(slopes))[wanted]

    def variances(self, contrasts: Array, place: slice = slice(None), what: str | None = None) -> Array:
        """NaN where there is none; or, if ``what`` names the contrasts, an error that says why."""

        def form(matrix: Array) -> Array:
            return np.sum(contrasts @ matrix[place, place] * contrasts, axis=-1)

        found = form(self.matrix) if self.floor is None else np.maximum(form(self.matrix), form(self.floor))
        flaws = {_NEGATIVE: found < -1e-9 * (contrasts**2 @ np.abs(self.matrix.diagonal()[place]))}
        if self.blind is not None:
            flaws = {_UNSEEN: form(self.blind[0]) > 1e-6 * form(self.blind[1])} | flaws
        for message, flawed in flaws.items():
            if what is not None and flawed.any():
                raise ValueError(message.format(what=what))
            found = np.where(flawed, np.nan, found)
        return np.maximum(found, 0)

    def among(self, contrasts: Array) -> Array:
        """The covariance of some restrictions."""
        self.variances(contrasts, what="this contrast")
        found = contrasts @ self.matrix @ contrasts.T
        if self.floor is None:
            return found
        floor = contrasts @ self.floor @ contrasts.T
        size = np.sqrt(np.outer(floor.diagonal(), floor.diagonal())).clip(1e-300)
        if linalg.eigvalsh(floor / size)[0] < 1e-12:
            return floor
        values, vectors = scipy.linalg.eigh(found / size, floor / size)
        back = floor / size @ vectors
        return (back * values.clip(1)) @ back.T * size
