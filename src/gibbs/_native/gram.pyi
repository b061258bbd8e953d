import numpy as np
from numpy.typing import ArrayLike, NDArray

_Floats = NDArray[np.float64]

def predict(x: _Floats, centre: ArrayLike, coef: ArrayLike, constant: float) -> _Floats: ...
def cross_products(
    x: _Floats, centre: ArrayLike, weight: _Floats | None, vectors: list[_Floats]
) -> tuple[_Floats, _Floats]: ...
def checksum(values: _Floats, position: int, position_step: int) -> int: ...
