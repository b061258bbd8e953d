"""Losses on rows: value and gradient."""

import math

import numpy as np
import pytest
from harness import BARE_PASS, optional, peak_bytes
from peers import array_peers, bare_pass, numba, numba_loop, with_jax, with_torch
from scipy import special

import gibbs

sklearn_loss = optional("sklearn._loss")


def numpy_cross_entropy(y, f):
    log_p = special.log_softmax(f, axis=1)
    grad, rows = -np.exp(log_p), np.arange(len(y))
    grad[rows, y] += 1
    return log_p[rows, y], grad


def torch_eager_cross_entropy(torch, y, f):
    log_p = torch.log_softmax(f, 1)
    value = log_p.gather(1, y[:, None])
    return value[:, 0], log_p.exp_().neg_().scatter_add_(1, y[:, None], torch.ones_like(value))


def torch_cross_entropy(torch, y, f):
    top = f.amax(1, keepdim=True)
    e = torch.exp(f - top)
    total = e.sum(1, keepdim=True)
    is_label = torch.arange(f.shape[1]) == y[:, None]
    return (f.gather(1, y[:, None]) - top - total.log())[:, 0], is_label.float() - e / total


def jax_cross_entropy(xp, y, f):
    top = f.max(1, keepdims=True)
    e = xp.exp(f - top)
    total = e.sum(1, keepdims=True)
    is_label = xp.arange(f.shape[1], dtype="int32") == y.astype("int32")[:, None]
    return (xp.take_along_axis(f, y[:, None], 1) - top - xp.log(total))[:, 0], is_label - e / total


def numba_cross_entropy(y, f, value, grad):
    for i in numba.prange(len(y)):
        top, total = f[i, 0], np.float32(0)
        for j in range(f.shape[1]):
            top = max(top, f[i, j])
        for j in range(f.shape[1]):
            grad[i, j] = math.exp(f[i, j] - top)
            total += grad[i, j]
        factor = np.float32(-1) / total
        for j in range(f.shape[1]):
            grad[i, j] *= factor
        grad[i, y[i]] += 1
        value[i] = f[i, y[i]] - top - math.log(total)
    return value, grad


def sklearn_cross_entropy(y, f, value, grad):
    if sklearn_loss is None:
        return None
    loss, labels = sklearn_loss.HalfMultinomialLoss(n_classes=f.shape[1]), y.astype(f.dtype)
    return lambda: loss.loss_gradient(labels, f, loss_out=value, gradient_out=grad, n_threads=2)


@pytest.mark.parametrize("reuse", [True, False], ids=["reused", "new"])
@pytest.mark.parametrize(("n", "k"), [(200_000, 10), (8192, 1000), (512, 50_257)])
def test_cross_entropy(race, n, k, reuse):
    rng = np.random.default_rng(0)
    y, f = rng.integers(k, size=n), 2 * rng.standard_normal((n, k), dtype=np.float32)
    ours_out, peers_out = [(np.empty(n, np.float32), np.empty_like(f)) for _ in range(2)]
    peers = {
        "torch": with_torch(torch_eager_cross_entropy, y, f),
        "torch.compile": with_torch(torch_cross_entropy, y, f, compiled=True),
        "JAX": with_jax(jax_cross_entropy, y, f),
    }
    if reuse:
        peers["SciPy"] = lambda: numpy_cross_entropy(y, f)
        peers["Numba"] = numba_loop(numba_cross_entropy, y, f, *peers_out)
        peers["scikit-learn"] = sklearn_cross_entropy(y, f, *peers_out)

    def agree(peer, ours, theirs):
        sign = -1 if peer == "scikit-learn" else 1
        for a, b in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(sign * np.asarray(b), a, rtol=2e-4, atol=1e-6, err_msg=peer)

    race(
        f"Cross-entropy, float32, {n:,}×{k:,}, {'reused' if reuse else 'new'} arrays",
        lambda: gibbs.CrossEntropy().given(f).log_prob_and_grad(y, out=ours_out if reuse else None),
        peers,
        limit=bare_pass(f, ours_out[1]) if reuse else None,
        target=3 if reuse else None,
        at_most=1.5 if reuse and k >= 1000 else None,
        check=agree,
    )


def test_mahalanobis(race):
    n, k = 2**17, 8
    rng = np.random.default_rng(0)
    y, f, root = rng.normal(size=(n, k)), rng.normal(size=(n, k)), rng.normal(size=(k, k))
    loss = gibbs.Mahalanobis(root @ root.T + np.eye(k))
    precision, log_z = np.linalg.inv(loss.cov), float(loss.given(f[0]).log_partition())
    out = np.empty(n), np.empty_like(f)

    def formula(xp, y, f, precision):
        u = y - f
        grad = u @ precision
        return -0.5 * (u * grad).sum(1) - log_z, grad

    def loop(y, f, precision, value, grad):
        for i in numba.prange(n):
            energy = 0.0
            for a in range(k):
                total = 0.0
                for b in range(k):
                    total += precision[a, b] * (y[i, b] - f[i, b])
                grad[i, a] = total
                energy += total * (y[i, a] - f[i, a])
            value[i] = -0.5 * energy - log_z
        return value, grad

    def bare(y, f, grad):
        for i in numba.prange(len(y)):
            grad[i] = y[i] - f[i]

    limit = numba_loop(bare, y.ravel(), f.ravel(), out[1].ravel())
    race(
        "Mahalanobis, 2^17 samples of k = 8, reused arrays",
        lambda: loss.given(f).log_prob_and_grad(y, out=out),
        array_peers(formula, y, f, precision)
        | {"Numba": numba_loop(loop, y, f, precision, np.empty(n), np.empty_like(f))},
        limit=limit and (BARE_PASS, limit),
        target=2,
    )


def test_memory(race):
    """Awkward input is the hard case: every argument needs converting, and every result summing."""
    n = 2**23
    y, f = np.zeros(2 * n, ">i4")[::2].reshape(-1, 4), np.zeros((4, n // 4), np.float32).T
    weights, logits = np.ones(n // 4, np.float16), np.zeros((50_257, 64), np.float32).T
    out, logits_out = (None, (np.empty_like(f), None)), (None, np.empty(logits.shape, np.float32))
    p = gibbs.Huber().given(f, scale=np.ones(4), event_ndim=1)
    classes = gibbs.CrossEntropy(ignore_index=-1).given(logits)
    for work, call in {
        "Extra memory, 2^23 strided, mixed-type, weighted samples": lambda: p.log_prob_and_grad(
            y, ("f", "scale"), weights=weights, reduce="mean", out=out
        ),
        "Extra memory, 64×50,257 logits in Fortran order": lambda: classes.log_prob_and_grad(
            np.arange(64), reduce="mean", out=logits_out
        ),
    }.items():
        per_thread = peak_bytes(call) / gibbs.get_num_threads()
        race.note(work, f"{per_thread / 1024:.0f} KiB a thread", within=per_thread < 2**20)
