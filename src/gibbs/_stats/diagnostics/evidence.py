"""What the checks of a noise model find, before it is weighed and put into words.

The field names here and in `Covariate` are part of the pickle format.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from gibbs._stats.inputs import Floats
from gibbs._stats.kinds import Kind

from .covariates import Covariate

# The rows of two tables: of a covariate's groups, and of predicted and observed frequencies.
Group: TypeAlias = dict[str, object]
Bin: TypeAlias = dict[str, float]


class Check(NamedTuple):
    """One test. ``kind`` says what it looks for, and ``covariate`` names what it grouped the rows by."""

    kind: str
    measure: str
    value: float
    expected: float | None
    pvalue: float
    covariate: str | None = None

    @property
    def name(self) -> str:
        return self.kind if self.covariate is None else f"{self.kind} by {self.covariate}"


@dataclass
class Evidence:
    """The residuals of one set of rows, and every check of them."""

    outcome: str  # "real", "discrete" or "class"
    residuals: Floats  # in the shape of the outcomes; NaN for an ignored label
    log_prob: Floats
    checks: list[Check]
    covariates: list[Covariate]
    groups: list[Group]
    coverage: dict[float, float] = field(default_factory=dict)
    reliability: list[Bin] = field(default_factory=list)
    binary: bool = False
    # What the model takes y for, what its values look like, and the parameter that sets the model's spread.
    assumed: Kind = "real"
    seen: Kind = "real"
    spread: str | None = "scale"
    rootogram: list[Bin] = field(default_factory=list)

    def value(self, kind: str) -> float | None:
        """Return the measure of the check of this kind on all rows, if it was made."""
        return next((check.value for check in self.checks if check.name == kind), None)


def sidak(pvalue: float, tests: int) -> float:
    """Return the chance that the least of so many independent p-values is this small."""
    return 1.0 if pvalue >= 1 else -math.expm1(tests * math.log1p(-pvalue))
