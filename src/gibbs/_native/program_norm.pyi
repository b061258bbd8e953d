from gibbs._core import Kernel

class NormKernel(Kernel):
    def __init__(
        self, profile: Kernel, n_args: int, radial: Kernel | None = None, log_area: float = 0
    ) -> None: ...
