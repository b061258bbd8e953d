"""Make a call into compiled code that does not hear Ctrl-C stop on it all the same."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from subprocess import DEVNULL, PIPE
from typing import TypeVar

from gibbs._base.waiting import result_of

_Result = TypeVar("_Result")
_CHILD = """
import os, pickle, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)  # what Ctrl-C means is for the parent to say
sys.path[:] = pickle.load(sys.stdin.buffer)
with open(os.dup(1), "wb") as answer:
    os.dup2(2, 1)
    pickle.dump(pickle.load(sys.stdin.buffer)(), answer)
"""


def interruptibly(call: Callable[[], _Result]) -> _Result:
    """Run a picklable call in a process of its own, which an exception here kills. A thread would run on.

    Where no such process can run, as in a frozen or embedded interpreter, the call is made in this one.
    """
    if os.path.basename(sys.executable or "").lower().startswith("python"):
        message = pickle.dumps(sys.path) + pickle.dumps(call)
        try:
            return pickle.loads(_answer_to(message))
        except (OSError, EOFError, pickle.UnpicklingError):
            pass
    return call()


def _answer_to(message: bytes) -> bytes:
    """A child that fails leaves its answer empty or unfinished."""
    child = subprocess.Popen([sys.executable, "-P", "-c", _CHILD], stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
    with ThreadPoolExecutor(1) as pool:
        try:
            return result_of(pool.submit(child.communicate, message))[0]
        finally:
            child.kill()
