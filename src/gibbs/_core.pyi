from collections.abc import Mapping
from typing import Any

from gibbs._base.arrays import Values

ENERGY: int
LOG_PROB: int
LOG_PARTITION: int
MAX_ARGS: int
WEIGHTS: Argument

class Kernel:
    scratch_bytes: int
    cost: float
    has_float32: bool
    needs_gil: bool
    applies_weights: bool
    takes_long_blocks: bool
    tolerates_bad_arguments: bool

class Argument:
    name: str
    must_be: str
    low: float
    high: float
    row_axes: int
    stretches: bool
    per_sample: bool
    always_double: bool
    def __init__(
        self,
        name: str,
        low: float = ...,
        high: float = ...,
        must_be: str = "",
        *,
        row_axes: int = 0,
        stretches: bool = False,
        per_sample: bool = False,
        always_double: bool = False,
    ) -> None: ...
    def check(self, values: Values) -> None: ...
    def read(self, values: object) -> Values: ...

class Signature:
    arguments: tuple[Argument, ...]
    names: tuple[str, ...]
    def __init__(self, *arguments: Argument) -> None: ...
    def read_given(self, f: object, scale: object, shape: Mapping[str, object]) -> tuple[Values, ...]: ...

def as_array(name: str, values: object) -> Values: ...
def evaluate(
    kernel: Kernel,
    quantity: int,
    args: tuple[object, ...],
    derivatives: tuple[tuple[int, ...], ...] = (),
    event_ndim: int = 0,
    weights: object = None,
    reduce: str | None = None,
    out: object = None,
    signature: Signature | None = None,
    total_weight: float | None = None,
) -> Any: ...
def available_isas() -> list[str]: ...
def get_isa() -> str: ...
def set_isa(name: str) -> None: ...
def has_openmp() -> bool: ...
def set_threads(count: int) -> None: ...
def get_thread_limit() -> int: ...
def set_thread_limit(count: int) -> None: ...
def add_bound_cpu(cpu: int) -> None: ...
def get_threads() -> int: ...
