import signal
import threading

import pytest

import gibbs
from gibbs import _core


@pytest.fixture(params=_core.available_isas())
def isa(request):
    """Runs a test on every instruction set that this machine and this build have."""
    before = _core.get_isa()
    _core.set_isa(request.param)
    yield request.param
    _core.set_isa(before)


@pytest.fixture
def set_threads():
    """`gibbs.set_num_threads`, undone after the test."""
    before = gibbs.get_num_threads()
    yield gibbs.set_num_threads
    gibbs.set_num_threads(before)


@pytest.fixture
def press_ctrl_c():
    """`press_ctrl_c(seconds)`. As on Windows, the signal arrives in another thread, and so ends no wait."""
    before, timers = signal.signal(signal.SIGINT, signal.default_int_handler), []

    def after(seconds):
        timers.append(threading.Timer(seconds, signal.raise_signal, [signal.SIGINT]))
        timers[-1].start()

    yield after
    for timer in timers:
        timer.cancel()
        timer.join()
    signal.signal(signal.SIGINT, before)
