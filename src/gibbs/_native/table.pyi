from collections.abc import Sequence

from numpy.typing import ArrayLike

from gibbs._core import Kernel

TERMS: int
GUESS_TERMS: int
TOTAL_BITS: int
PATCH_TERMS: int
SLOT_SHIFT: int
CDF: int
SF: int
LOG_CDF: int
LOG_SF: int
ICDF: int
ISF: int
SAMPLE: int
LOG_MASS: int

class DensityTable:
    def __init__(
        self,
        edges: ArrayLike,
        below: ArrayLike,
        panels: ArrayLike,
        rows: ArrayLike,
        guesses: ArrayLike,
        middle: int,
        spread: float,
        log_total: float,
        neglected: float,
    ) -> None: ...

class Undecided(Kernel):
    def __init__(self) -> None: ...

class TableKernel(Kernel):
    def __init__(self, table: DensityTable, low: float, high: float, residual: bool) -> None: ...

class PatchKernel(Kernel):
    def __init__(
        self,
        patches: ArrayLike,
        grid: ArrayLike,
        axes: Sequence[tuple[float, int]],
        which: int,
        low: float,
        high: float,
        residual: bool,
    ) -> None: ...

class IntervalPartition(TableKernel):
    def __init__(
        self, table: DensityTable, low: float, high: float, energy: Kernel, fallback: Kernel
    ) -> None: ...
