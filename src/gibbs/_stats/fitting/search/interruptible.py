"""Make a call into compiled code that does not hear Ctrl-C stop on it all the same."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import TypeVar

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
            command = [sys.executable, "-P", "-c", _CHILD]
            child = subprocess.run(command, input=message, capture_output=True, check=True)
            return pickle.loads(child.stdout)
        except (OSError, subprocess.CalledProcessError, pickle.UnpicklingError):
            pass
    return call()
