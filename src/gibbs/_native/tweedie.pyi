from gibbs._core import Kernel

class WithSeries(Kernel):
    def __init__(self, rest: Kernel) -> None: ...
