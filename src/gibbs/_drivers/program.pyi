from collections.abc import Callable, Iterable, Sequence
from typing import Any

from gibbs._core import Kernel

MAX_INSTRUCTIONS: int

class Program:
    def __init__(self, instructions: Iterable[tuple[Any, ...]], outputs: Iterable[int]) -> None: ...
    def __len__(self) -> int: ...

class ProgramKernel(Kernel):
    def __init__(
        self, compiler: Callable[[Sequence[tuple[int, ...]], bool], Program], cost: float, has_float32: bool
    ) -> None: ...
