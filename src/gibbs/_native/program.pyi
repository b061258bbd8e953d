from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum

from gibbs._core import Kernel

MAX_INSTRUCTIONS: int

class Tier(IntEnum):
    FAST = 0
    CAREFUL = 1
    EXTENDED = 2

class Program:
    def __init__(self, instructions: Iterable[tuple[object, ...]], outputs: Iterable[int]) -> None: ...
    def __len__(self) -> int: ...

class ProgramKernel(Kernel):
    def __init__(
        self, compiler: Callable[[Sequence[tuple[int, ...]], int], Program], cost: float, has_float32: bool
    ) -> None: ...
    def count_overflows(self, args: Sequence[float]) -> int: ...
