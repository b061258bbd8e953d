"""NumPy's factorisations, which here hear Ctrl-C however large the matrix."""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar, cast

import numpy as np

from gibbs._base.waiting import result_of

# LAPACK takes about a quarter of a second over a square matrix of this size.
_LARGE = 800**2

_Function = TypeVar("_Function", bound=Callable[..., object])


def _interruptible(function: _Function) -> _Function:
    """A large call runs in a thread, which an interrupted caller leaves to finish by itself."""

    def call(matrix: np.ndarray, *args: object, **options: object) -> object:
        if np.size(matrix) < _LARGE:
            return function(matrix, *args, **options)
        future: Future[object] = Future()

        def work() -> None:
            try:
                future.set_result(function(matrix, *args, **options))
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=contextvars.copy_context().run, args=(work,)).start()
        return result_of(future)

    return cast(_Function, call)


cholesky = _interruptible(np.linalg.cholesky)
eigh = _interruptible(np.linalg.eigh)
eigvalsh = _interruptible(np.linalg.eigvalsh)
inv = _interruptible(np.linalg.inv)
lstsq = _interruptible(np.linalg.lstsq)
pinv = _interruptible(np.linalg.pinv)
qr = _interruptible(np.linalg.qr)
solve = _interruptible(np.linalg.solve)
svd = _interruptible(np.linalg.svd)
