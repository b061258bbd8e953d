from collections.abc import Callable, Sequence

from gibbs._core import Kernel

class MixtureKernel(Kernel):
    def __init__(self, inner: Kernel, logits: int, row_axes: Sequence[int]) -> None: ...

class Smoothed(Kernel):
    def __init__(
        self, inner: Kernel, share: float, takes_labels: bool, ignored_label: int | None = None
    ) -> None: ...

class LogitsCallback(Kernel):
    def __init__(self, function: Callable[..., None], takes_labels: bool) -> None: ...
