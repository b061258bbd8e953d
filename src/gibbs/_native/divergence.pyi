from gibbs._core import Kernel

ENTROPY: int
CROSS_ENTROPY: int
KL: int

class LogitDivergence(Kernel):
    def __init__(self, binary: bool, q_first: bool) -> None: ...
