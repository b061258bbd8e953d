"""gibbs.torch.log_prob and NLLLoss against PyTorch's own losses and its finite differences."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.autograd import gradcheck, gradgradcheck

import gibbs
from gibbs.torch import NLLLoss, log_prob


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def between(low, high, *shape):
    return (low + (high - low) * torch.rand(shape, dtype=torch.float64)).requires_grad_()


def assert_same_with_gradients(ours, theirs, tensors, upstream=None, **tolerance):
    torch.testing.assert_close(ours, theirs, **tolerance)
    upstream = torch.randn_like(ours) if upstream is None else upstream
    expected = torch.autograd.grad(theirs, tensors, upstream, retain_graph=True)
    torch.testing.assert_close(torch.autograd.grad(ours, tensors, upstream), expected, **tolerance)


SCALAR_LOSSES = {
    "squared": gibbs.SquaredError,
    "absolute": gibbs.AbsoluteError,
    "huber": gibbs.Huber,
    "pinball": lambda: gibbs.Pinball(0.3),
    "log_cosh": gibbs.LogCosh,
    "student": gibbs.StudentT,
    "tube": gibbs.EpsilonInsensitive,
    "power": gibbs.Power,
    "barron": gibbs.Barron,
    "truncated": lambda: gibbs.StudentT(support=(-4, 5)),
    "lambda": lambda: gibbs.from_residual(lambda u, c: c * np.log1p(u * u), c=2.0),
    "from_loss": lambda: gibbs.from_loss(lambda y, f, c: c * (y - f) ** 2 + np.cos(y), c=1.0),
}


@pytest.mark.parametrize("per_sample", [False, True])
@pytest.mark.parametrize("name", SCALAR_LOSSES)
def test_first_and_second_derivatives_in_every_argument(name, per_sample):
    loss, size = SCALAR_LOSSES[name](), (3,) if per_sample else ()
    values = loss.shape | ({} if name == "from_loss" else {"scale": 1.3})
    tensors = [normal(3), normal(3), *(between(0.9 * v, 1.1 * v, *size) for v in values.values())]

    def function(y, f, *rest):
        return log_prob(loss, y, f, **dict(zip(values, rest, strict=True)))

    assert gradcheck(function, tensors)
    assert gradgradcheck(function, tensors)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("event_ndim", [0, 1])
def test_weights_reductions_and_events(reduction, event_ndim):
    weights = torch.tensor([0.5, 0.0, 2.0]).double().reshape((3,) if event_ndim else (3, 1))
    student = NLLLoss(gibbs.StudentT(), reduction=reduction, event_ndim=event_ndim)
    binary = NLLLoss(gibbs.BinaryCrossEntropy(), reduction=reduction, event_ndim=event_ndim)
    cases = [
        (
            lambda f, y, scale, df: student(f, y, scale=scale, df=df, weights=weights),
            [normal(3, 2), normal(3, 2), between(1, 2, 2), between(2, 5, 3, 1)],
        ),
        (
            lambda f, y, scale: binary(f, y, scale=scale, weights=weights),
            [normal(3, 2), between(0.1, 0.9, 3, 2), between(1, 2, *weights.shape)],
        ),
    ]
    for function, tensors in cases:
        assert gradcheck(function, tensors)
        assert gradgradcheck(function, tensors)


@pytest.mark.parametrize("upstream", ["mixed", "positive", "negative", "uniform", "zero"])
def test_student_t_is_torchs_under_any_upstream_gradient(upstream):
    tensors = y, f, scale, df = normal(50, 3), normal(50, 3), between(1, 2, 3), between(2, 9)
    g = torch.randn(50, 3).double()
    g = {"mixed": g, "positive": g.abs(), "negative": -g.abs(), "uniform": g * 0 - 2, "zero": g * 0}[upstream]
    theirs = torch.distributions.StudentT(df, f, scale).log_prob(y)
    assert_same_with_gradients(log_prob(gibbs.StudentT(), y, f, scale=scale, df=df), theirs, tensors, g)
    only_f = log_prob(gibbs.StudentT(df.item()), y.detach(), f, scale=scale.detach())
    assert_same_with_gradients(only_f, theirs, [f], g)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_cross_entropy_is_torchs(reduction):
    logits, temperature, labels = normal(6, 5), between(1, 2), torch.tensor([0, 4, -100, 2, 2, -100])
    criterion = NLLLoss(gibbs.CrossEntropy(ignore_index=-100), reduction=reduction)
    theirs = F.cross_entropy(logits, labels, reduction=reduction)
    assert_same_with_gradients(criterion(logits, labels), theirs, [logits])
    theirs = F.cross_entropy(logits / temperature, labels, reduction=reduction)
    assert_same_with_gradients(criterion(logits, labels, scale=temperature), theirs, [logits, temperature])
    teacher = normal(6, 5)
    theirs = F.cross_entropy(logits, teacher.softmax(-1), reduction=reduction)
    assert_same_with_gradients(criterion(logits, teacher.softmax(-1)), theirs, [logits, teacher])


def test_class_weights_are_sample_weights():
    logits, labels, by_class = normal(9, 3), torch.arange(9) % 3, torch.tensor([1.0, 0.0, 3.0]).double()
    ours = NLLLoss(gibbs.CrossEntropy())(logits, labels, weights=by_class[labels])
    assert_same_with_gradients(ours, F.cross_entropy(logits, labels, weight=by_class), [logits])


def test_counts_and_vectors_are_torchs():
    f, counts = normal(5), torch.arange(5)
    theirs = torch.distributions.Poisson(f.exp()).log_prob(counts.double())
    assert_same_with_gradients(log_prob(gibbs.Poisson(), counts, f), theirs, [f])
    y, f, root = normal(4, 3), normal(4, 3), normal(3, 3)

    def cov():
        return root @ root.T + torch.eye(3)

    theirs = torch.distributions.MultivariateNormal(f, cov()).log_prob(y)
    assert_same_with_gradients(log_prob(gibbs.Mahalanobis(), y, f, cov=cov()), theirs, [y, f, root])
    ours = log_prob(gibbs.Mahalanobis(), y, f, chol=torch.linalg.cholesky(cov()))
    assert_same_with_gradients(ours, theirs, [y, f, root])
    with pytest.raises(ValueError, match="cov must be symmetric"):
        log_prob(gibbs.Mahalanobis(), y, f, cov=cov().tril())


def test_a_users_norm_and_an_untraced_function():
    norm = gibbs.from_norm(lambda r, c: c * np.log1p(r * r), c=4.0)
    tensors = [normal(3, 2), normal(3, 2), between(1, 2, 3), between(3, 4)]
    assert gradcheck(lambda y, f, scale, c: log_prob(norm, y, f, scale=scale, c=c), tensors)
    with pytest.warns(gibbs.SlowLossWarning):
        untraced = gibbs.from_residual(lambda u: math.hypot(1.0, u))
    assert gradcheck(lambda f, scale: log_prob(untraced, 0.5, f, scale=scale), [normal(3), between(1, 2)])


def test_derivatives_that_it_cannot_give():
    logits = normal(4, 3)
    value = NLLLoss(gibbs.from_logits(np.sort))(logits, torch.tensor([0, 1, 2, 0]))
    (gradient,) = torch.autograd.grad(value, logits, create_graph=True)
    with pytest.raises(NotImplementedError, match="second derivative"):
        (gradient.square().sum() + logits.sum()).backward()
    result = log_prob(gibbs.LogCosh(), 0.0, logits)
    for _ in range(2):
        (result,) = torch.autograd.grad(result.sum(), logits, create_graph=True)
    with pytest.raises(NotImplementedError, match="not a third"):
        result.sum().backward()
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward mode"):
        dual = torch.autograd.forward_ad.make_dual(torch.ones(2), torch.ones(2))
        log_prob(gibbs.LogCosh(), 0.0, dual, backend="kernels")


def test_backward_twice_and_after_the_gradient_was_changed():
    f, y = normal(5), torch.zeros(5)
    value = NLLLoss(gibbs.SquaredError(), reduction="sum")(f, y)
    (3 * value).backward(retain_graph=True)
    torch.testing.assert_close(f.grad, 6 * f)
    f.grad.zero_()
    value.backward()
    torch.testing.assert_close(f.grad, 2 * f)


def test_an_input_changed_in_place_is_noticed():
    f = normal(5) * 1
    value = log_prob(gibbs.Huber(), 0.0, f).sum()
    f += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        value.backward()


def test_missing_targets_can_be_masked_afterwards():
    f, scale, y = normal(3), between(1, 2), torch.tensor([1.0, math.nan, 2.0]).double()
    ours = log_prob(gibbs.AbsoluteError(), y, f, scale=scale)[[0, 2]]
    theirs = torch.distributions.Laplace(f[[0, 2]], scale).log_prob(y[[0, 2]])
    assert_same_with_gradients(ours, theirs, [f, scale])


@pytest.mark.parametrize("reduction", ["sum", "none"])
def test_an_overflowed_upstream_gradient_reaches_a_gradient_scaler(reduction):
    f = normal(3)
    (NLLLoss(gibbs.Huber(), reduction=reduction)(f, 0.0) * math.inf).sum().backward()
    assert not f.grad.isfinite().any()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_types_are_computed_in_float32(dtype):
    layer, x, labels = torch.nn.Linear(4, 7), torch.randn(16, 4), torch.arange(16) % 7
    with torch.autocast("cpu", dtype=dtype):
        logits = layer(x)
        ours = NLLLoss(gibbs.CrossEntropy())(logits, labels)
    assert (logits.dtype, ours.dtype) == (dtype, torch.float32)
    assert_same_with_gradients(ours, F.cross_entropy(logits.float(), labels), [logits])
    criterion = NLLLoss(gibbs.StudentT(), learn=["scale", "df"]).to(dtype)
    criterion(x.to(dtype), x.to(dtype) + 1).backward()
    assert criterion.raw_df.grad.dtype == dtype


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_gradients(mode):
    f, criterion = normal(5), NLLLoss(gibbs.AbsoluteError(), learn="scale")
    with mode():
        value = criterion(f, 0.0)
    assert not value.requires_grad
    assert value.item() == pytest.approx(f.abs().mean().item() + math.log(2))


def test_memory_is_shared_and_inputs_are_kept():
    import tracemalloc

    f, y = torch.randn(1000, 500).T.requires_grad_(), torch.randn(1000).expand(500, 1000)
    before, criterion = f.detach().clone(), NLLLoss(gibbs.Huber())
    tracemalloc.start()
    value = criterion(f, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert f.nbytes <= peak < 1.2 * f.nbytes
    value.backward()
    assert torch.equal(f, before)
    torch.testing.assert_close(f.grad * f.numel(), (before - y).clamp(-1, 1))


def test_function_transforms():
    f, y, criterion = normal(4, 2), normal(4, 2), NLLLoss(gibbs.LogCosh(), reduction="sum")
    torch.testing.assert_close(torch.vmap(torch.func.grad(criterion))(f, y), torch.tanh(f - y))
    hessian = torch.func.jacrev(torch.func.grad(criterion))(f[0], y[0])
    torch.testing.assert_close(hessian, torch.diag(torch.cosh(f[0] - y[0]) ** -2))
    torch.testing.assert_close(torch.autograd.functional.hessian(lambda f: criterion(f, y[0]), f[0]), hessian)


def test_empty_and_scalar_inputs():
    f, scale = normal(0), between(1, 2)
    log_prob(gibbs.Huber(), torch.zeros(0), f, scale=scale).sum().backward()
    assert f.grad.shape == (0,)
    assert scale.grad == 0
    assert gradgradcheck(lambda f, scale: log_prob(gibbs.LogCosh(), 1, f, scale=scale), [normal(), scale])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda f: log_prob(F.mse_loss, f, f), TypeError, "loss must be a gibbs loss"),
        (lambda f: log_prob(gibbs.Huber(), f, [0.0]), TypeError, "must be a tensor"),
        (lambda f: log_prob(gibbs.Huber(), f, f[:, None]), ValueError, r"\(3,\).*\(3, 1\)"),
        (lambda f: log_prob(gibbs.Huber(), f, f, scale=-f.abs()), ValueError, "scale must be positive"),
        (lambda f: log_prob(gibbs.Huber(), f, f, df=f), TypeError, "'df' is not a shape"),
        (lambda f: log_prob(gibbs.Huber(), f, f, scale=list(f)), TypeError, "torch.stack"),
        (lambda f: log_prob(gibbs.Huber(), f, f, weights=f), TypeError, "no weights"),
        (lambda f: log_prob(gibbs.Poisson(), 1, f, scale=2), TypeError, "no scale"),
        (lambda f: log_prob(gibbs.Huber(), 0.0, f * 1j), TypeError, "real numbers"),
        (lambda f: NLLLoss(gibbs.Huber())(f, f, weights=f.abs()), ValueError, "weights have no gradient"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(normal(3))


def test_an_array_that_is_reused_before_the_backward_pass_keeps_its_gradient():
    f, buffer = torch.zeros(2, dtype=torch.float64, requires_grad=True), np.array([0.5, -0.25])
    value = log_prob(gibbs.Huber(), buffer, f)
    buffer += 100
    value.sum().backward()
    assert f.grad.tolist() == [0.5, -0.25]
