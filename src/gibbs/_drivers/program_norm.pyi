from gibbs._core import Kernel

class NormKernel(Kernel):
    def __init__(self, profile: Kernel, partition: Kernel | None, n_args: int) -> None: ...
