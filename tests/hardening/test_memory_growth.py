"""Memory does not grow with use. Each workload runs in a new process, whose heap has no slack to hide in."""

import contextlib
import ctypes
import gc
import json
import os
import subprocess
import sys

import numpy as np
import psutil

import gibbs

Y, F = np.linspace(0.1, 0.9, 8), np.linspace(-1, 1, 8)
LOGITS, LABELS = F.reshape(2, 4), np.array([0, 3])
HUBER, TRACED = gibbs.Huber(), gibbs.from_residual(lambda u, c: c * np.log1p(u * u), c=2.0)
BOUNDED, RADIAL = gibbs.Huber(support=(0, 1)), gibbs.from_norm(lambda r: r)


def refused(scale):
    with contextlib.suppress(ValueError):
        HUBER.given(F, scale=scale).log_prob(Y, reduce="sum")


def calls(index):
    """A hundred calls, most of them cheap. Arrays are new, so that a lost reference keeps memory."""
    for _ in range(16):
        f = F + index
        HUBER.given(f).log_prob(Y)
        HUBER.given(f).log_prob_and_grad(Y, ("y", "f", "scale", "delta"), weights=Y, reduce="mean")
        HUBER.given(f.astype(np.float32)[::2]).energy([1, 2, 3, 4])
        gibbs.CrossEntropy().given(LOGITS + index).log_prob_and_grad(LABELS)
        gibbs.BinaryCrossEntropy().given(f).log_prob_grad_hess(Y)
        TRACED.given(f).energy(Y)
    refused(-Y)
    TRACED.given(F + index).log_prob_and_grad(Y, "c")
    RADIAL.given(LOGITS + index).log_prob(LOGITS)
    [
        lambda: BOUNDED.given(F[:2] + 1e-5 * index).log_prob_and_grad(Y[:2]),
        lambda: TRACED.given(F + index).cdf(Y),
        lambda: TRACED.given(F + index).sample(rng=index),
        lambda: gibbs.kl_divergence(HUBER.given(1e-5 * index), TRACED.given(0.0)),
    ][index % 4]()


def losses(index):
    """A loss never seen before. Every twentieth is also tabulated."""
    # Nearly the same each time, so that what the caches hold keeps its size.
    c = 2 + 1e-8 * index
    loss = [
        lambda: gibbs.from_residual(lambda u: c * np.log1p(u * u)),
        lambda: gibbs.StudentT(c),
        lambda: gibbs.Barron(1 / c),
        lambda: gibbs.Huber(c, support=(0, c)),
        lambda: gibbs.from_loss(lambda y, f: c * (y - f) ** 2, support=gibbs.Finite([0.5, c])),
    ][index % 5]()
    loss.given(0.25).log_prob_and_grad(0.5)
    if index % 20 == 0:
        loss.given(0.25).icdf(0.3)


KEPT = []


def leak(index):
    KEPT.append(np.ones(100))


def usage():
    gc.collect()
    # glibc keeps a few megabytes of freed pages, more or fewer from moment to moment.
    if release_free_pages := getattr(ctypes.CDLL(None), "malloc_trim", None):
        release_free_pages(ctypes.c_size_t(0))
    return np.array([psutil.Process().memory_info().rss, sys.getallocatedblocks()])


def growth(workload, warm_up, repeats):
    """Bytes of resident memory and Python objects gained after the caches have filled."""
    # AddressSanitizer holds freed memory back on purpose.
    options = os.environ.get("ASAN_OPTIONS", "") + ":quarantine_size_mb=0:malloc_context_size=0"
    command = [sys.executable, __file__, workload.__name__, str(warm_up), str(repeats)]
    return json.loads(subprocess.check_output(command, env=os.environ | {"ASAN_OPTIONS": options}))


# Two bytes a call, where the least that malloc gives is 32; and 200 a loss, which itself takes thousands.
MOST_BYTES, MOST_OBJECTS = 2_000_000, 2000


def test_a_million_calls():
    resident, objects = growth(calls, 500, 10_000)
    assert resident < MOST_BYTES and objects < MOST_OBJECTS


def test_ten_thousand_new_losses():
    resident, objects = growth(losses, 3000, 10_000)
    assert resident < MOST_BYTES and objects < MOST_OBJECTS


def test_a_leak_would_be_seen():
    assert growth(leak, 10, 10_000)[0] > MOST_BYTES


if __name__ == "__main__":
    step, first, count = globals()[sys.argv[1]], int(sys.argv[2]), int(sys.argv[3])
    for index in range(first + count):
        if index == first:
            before = usage()
        step(index)
    print((usage() - before).tolist())
