from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from gibbs._algorithms.integration.problem import Problem
from gibbs._core import Kernel

class Normalised(Kernel):
    def __init__(
        self,
        problem: Problem,
        partition: Kernel | None,
        precise: Kernel | None,
        standardises: bool,
        is_constant: bool,
    ) -> None: ...

class Interpolant(Kernel):
    def __init__(
        self,
        axes: Sequence[int],
        boxes: NDArray[np.float64],
        outputs: tuple[tuple[int, ...], ...],
        series: NDArray[np.float64],
    ) -> None: ...
    def covers(self, ranges: Mapping[int, tuple[float, float]]) -> bool: ...

class Patched(Kernel):
    def __init__(self, kernels: Sequence[Kernel], missed: float = 0) -> None: ...

class TailDifference(Kernel):
    def __init__(
        self, tail: Kernel, near: float, far: float, shapes: Sequence[int], least_share: float
    ) -> None: ...
