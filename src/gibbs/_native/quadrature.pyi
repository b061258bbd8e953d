from collections.abc import Sequence
from typing import Any

from gibbs._algorithms.integration.problem import Problem
from gibbs._base.arrays import Array
from gibbs._core import Kernel

MAX_BREAKPOINTS: int
BOUNDED: dict[str, int]

class Bounds:
    def __init__(self, instructions: list[tuple[str, *tuple[float, ...]]]) -> None: ...
    def enclose(self, low: Array, high: Array, along: int) -> Array: ...

class Integral(Kernel):
    problem: Problem
    def __init__(self, problem: Problem) -> None: ...

class Partition(Integral):
    def __init__(
        self,
        problem: Problem,
        standardises: bool = False,
        memo_slots: int = 0,
        reports_error: bool = False,
        in_range: bool = False,
    ) -> None: ...

class LogIntegral(Integral):
    def __init__(self, problem: Problem, anchored: bool = False) -> None: ...

class Mode(Integral): ...
class Extreme(Integral): ...

class Expectation(Integral):
    def __init__(
        self, problem: Problem, g: Kernel, positions: Sequence[int], atol: float, other: Bounds | None = None
    ) -> None: ...

class Surveyor(Integral):
    findings: dict[str, Any]
