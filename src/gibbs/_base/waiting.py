"""Waiting for another thread, in a way that Ctrl-C stops on every system."""

from concurrent.futures import Future, wait
from typing import TypeVar

_Result = TypeVar("_Result")


def result_of(future: Future[_Result]) -> _Result:
    # On Windows no signal ends a wait for a lock, so the waits are short.
    while not wait([future], timeout=0.1).done:
        pass
    return future.result()
