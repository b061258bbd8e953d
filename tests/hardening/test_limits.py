"""Ctrl-C stops a long call, and a result that cannot fit in memory is refused at once.

Time is counted on the processor, over all threads, so a busy machine changes nothing.
"""

import contextlib
import gc
import math
import signal
import time

import numpy as np
import pytest
from matrix import BY_NAME, CASES

import gibbs


@contextlib.contextmanager
def ctrl_c_after(seconds):
    """Python's own handler of Ctrl-C, called by a timer that needs no GIL to go off."""
    before = signal.signal(signal.SIGPROF, signal.default_int_handler)
    # A full collection of a test session's objects takes long, and would swallow the exception.
    gc.disable()
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)
        gc.enable()


def endless(*shape):
    return np.broadcast_to(0.5, shape)


def spread(n):
    return np.linspace(1.5, 3, n)


def wavy(y, f):
    return (y - f) ** 2 + np.sin(40 * y * f)


def regression(n, p):
    rng = np.random.default_rng(0)
    X = np.tile(rng.normal(size=(1009, p)), (n // 1009, 1))
    return X, X[:, 0] + rng.standard_t(3, len(X))


def slow_energy(x):
    for _ in range(3000):
        energy = (x * x).sum(axis=1)
    return energy


def elementwise(u):
    return math.fsum(math.log1p(u * u) for _ in range(100)) / 50


WAVY = gibbs.from_loss(wavy)
CUSP = BY_NAME["from_residual"].loss
# Each sets up a call that would take many seconds: (function, *arguments).
LONG_CALLS = {
    "fused": lambda: (lambda: gibbs.LogCosh().given(endless(1 << 35)).log_prob(0.0, reduce="sum"),),
    "traced": lambda: (lambda: CUSP.given(endless(1 << 33)).log_prob(0.0, reduce="sum"),),
    "untraced": lambda: (gibbs.from_residual(elementwise).given(spread(1 << 21)).energy, 0.0),
    "one event": lambda: (gibbs.LogCosh().given(endless(1 << 35), event_ndim=1).log_prob, 0.0),
    "rows": lambda: (gibbs.logsumexp, endless(1 << 20, 1 << 15)),
    "mahalanobis": lambda: (
        gibbs.Mahalanobis(np.eye(400)).given(endless(1 << 22, 400)).log_prob,
        endless(400),
    ),
    "quadrature": lambda: (WAVY.given(spread(1 << 20)).log_partition,),
    "cdf": lambda: (WAVY.given(spread(1 << 19)).cdf, 2.0),
    "icdf": lambda: (WAVY.given(spread(1 << 18)).icdf, 0.3),
    "icdf by formula": lambda: (gibbs.Beta().given(spread(1 << 23), precision=spread(1 << 23)).icdf, 0.3),
    "icdf of counts": lambda: (gibbs.Poisson().given(5 * spread(1 << 23)).icdf, 0.3),
    "cdf by formula": lambda: (gibbs.Beta().given(spread(1 << 23), precision=50 * spread(1 << 23)).cdf, 0.8),
    "sample": lambda: (WAVY.given(spread(1 << 18)).sample,),
    "variance": lambda: (WAVY.given(spread(1 << 18)).var,),
    "mode": lambda: (WAVY.given(spread(1 << 18)).mode,),
    "crps": lambda: (WAVY.given(spread(1 << 16)).crps, 2.0),
    "divergence": lambda: (gibbs.kl_divergence, WAVY.given(spread(1 << 18)), CUSP.given(0.0)),
    "cubature": lambda: (gibbs.log_partition, slow_energy, 8),
    "fit": lambda: (gibbs.fit, WAVY, *regression(200_000, 3)),
    "quantile fit": lambda: (gibbs.fit, gibbs.Pinball(), *regression(100_000, 200)),
    "ranking": lambda: (gibbs.rank_losses, regression(4_000_000, 1)[1], 0.0),
}


@pytest.mark.filterwarnings("ignore::gibbs.SlowLossWarning")
@pytest.mark.parametrize("name", LONG_CALLS)
def test_ctrl_c_stops_a_long_call(name, set_threads):
    set_threads(2)
    function, *arguments = LONG_CALLS[name]()
    start = time.process_time()
    with pytest.raises(KeyboardInterrupt), ctrl_c_after(0.3):
        function(*arguments)
    assert time.process_time() - start < 0.3 + 1
    assert gibbs.SquaredError().given(endless(1 << 20)).energy(2.5, reduce="mean") == 4


@contextlib.contextmanager
def refused_at_once():
    try:
        with pytest.raises(MemoryError, match=r"\d"), ctrl_c_after(1):
            yield
    except KeyboardInterrupt:
        pytest.fail("still at work after a second")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_grid_too_large_for_memory(case):
    """2^48 bytes are more than a process can address, whatever the system would overcommit."""
    y, f, options = case.draw(1)
    case.loss.given(f, **options).log_prob(y)
    p = case.loss.given(np.broadcast_to(f[0], (1 << 22, 1, *f.shape[1:])), **options)
    y = np.broadcast_to(y[0], (1, 1 << 23, *y.shape[1:]))
    calls = [(p.energy, y), (p.log_prob, y), (p.log_prob_and_grad, y), (p.sample, 1 << 23)]
    if not case.width:
        q = endless(1, 1 << 23)
        calls += [(p.cdf, y), (p.log_sf, y), (p.icdf, q), (p.interval, q), (p.log_mass, -9.0, y), (p.crps, y)]
    calls.append((gibbs.kl_divergence, p, case.loss.given(np.broadcast_to(f[0], (1, 1 << 23, *f.shape[1:])))))
    for function, *arguments in calls:
        with refused_at_once():
            function(*arguments)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_batch_too_large_for_memory(case):
    f = case.draw(1)[1][0]
    p = case.loss.given(np.broadcast_to(f, (1 << 45, *f.shape)))
    moments = [] if case.loss._family.has_classes else [p.mean, p.var]
    for method in p.log_partition, p.entropy, p.mode, p.fisher, p.sample, *moments:
        with refused_at_once():
            method()
