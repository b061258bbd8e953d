from gibbs._core import Kernel

class NormalisedEnergy(Kernel):
    def __init__(self, log_prob: Kernel) -> None: ...

class Deviation(Kernel):
    def __init__(
        self, energy: Kernel | None = None, *, slope: bool = False, squared: bool = False
    ) -> None: ...

class SharedDivergence(Kernel):
    def __init__(self, q: Kernel, q_count: int, q_low: float, q_high: float, p: Kernel) -> None: ...

class OnSphere(Kernel):
    def __init__(self, energy: Kernel, norm: bool) -> None: ...
