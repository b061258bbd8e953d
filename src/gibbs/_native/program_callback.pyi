from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

from gibbs._core import Kernel

class CallbackKernel(Kernel):
    def __init__(
        self, function: Callable[[NDArray[Any], list[tuple[int, ...]]], Sequence[NDArray[Any]]], cost: float
    ) -> None: ...
