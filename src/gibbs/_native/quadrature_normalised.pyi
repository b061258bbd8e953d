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
        which: int,
        edges: NDArray[np.float64],
        outputs: tuple[tuple[int, ...], ...],
        series: NDArray[np.float64],
        fallback: Kernel,
    ) -> None: ...
