from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from gibbs._core import Kernel

class CallbackKernel(Kernel):
    def __init__(
        self,
        function: Callable[[NDArray[np.float64], list[tuple[int, ...]]], Sequence[NDArray[np.float64]]],
        cost: float,
    ) -> None: ...
