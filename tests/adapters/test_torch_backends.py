"""PyTorch's own operations give what the kernels give, for every loss."""

import math
from functools import partial
from itertools import product

import numpy as np
import pytest
import torch
from functorch.compile import make_boxed_func
from matrix import BY_NAME, CASES
from torch._dynamo.backends.common import aot_autograd
from torch.autograd import forward_ad
from torch.testing import assert_close

import gibbs
from gibbs._adapters.pytorch import autograd, operators
from gibbs._backends.arrays import Framework
from gibbs._backends.compiler import make_kernel
from gibbs._core import ENERGY, evaluate
from gibbs._expr.expression import Expression
from gibbs._expr.operations import OPERATIONS
from gibbs.torch import NLLLoss, log_prob

INF, NAN = math.inf, math.nan
EXACT = {"rtol": 1e-8, "atol": 1e-8}
CENSORED = [case for case in CASES if not case.width and not case.loss._family.has_logits]
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def tensor(values, dtype=torch.float64):
    return torch.tensor(values, dtype=dtype)


def arguments(case, n=6, dtype=np.float64):
    """y, and tensors for f, the scale and the shapes, with one of each for every sample."""
    y, f, _ = case.draw(n, dtype)
    shapes = case.loss._family.shapes
    given = {k: v for k, v in case.per_sample(n, dtype).items() if k not in shapes or not shapes[k].is_data}
    return torch.tensor(y), {
        name: torch.tensor(x, requires_grad=True) for name, x in ({"f": f} | given).items()
    }


def expansion(function, given, order):
    """The value, and the products of its derivatives with fixed vectors."""
    generator, tensors = torch.Generator().manual_seed(0), list(given.values())
    results = [[function(**given)]]
    for k in range(order):
        total = sum((x * torch.randn(x.shape, generator=generator).to(x)).sum() for x in results[-1])
        results.append(
            torch.autograd.grad(total, tensors, create_graph=k + 1 < order, materialize_grads=True)
        )
    return results


def assert_agree(loss, y, given, order=1, on_host=False, **tolerance):
    expected = expansion(lambda **given: log_prob(loss, y, backend="kernels", **given), given, order)
    with pytest.MonkeyPatch.context() as patch:
        if not on_host:
            patch.delattr(autograd, "apply")
        found = expansion(lambda **given: log_prob(loss, y, backend="torch", **given), given, order)
    for k, pair in enumerate(zip(found, expected, strict=True)):
        assert_close(
            *pair, **(tolerance or (EXACT if k < 2 else {"rtol": 1e-6, "atol": 1e-6})), equal_nan=True
        )


@pytest.mark.parametrize("op", OPERATIONS)
def test_every_operation_is_rendered(op):
    from gibbs._adapters.pytorch.rendered import Torch

    arity = OPERATIONS[op].arity
    expression = Expression((*(("input", i) for i in range(arity)), (op, *range(arity))))
    args = np.random.default_rng(0).uniform(0.05, 0.25, (3, 8)) * [1, 1, 1, -1, 10, 10, 40, -10]
    expected = evaluate(make_kernel(expression, False), ENERGY, tuple(args))
    for fw in Framework(), Torch(torch.float64, torch.device("cpu")):
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(fw.run(expression, *args), expected, rtol=2e-9, atol=1e-15)


@each_case
def test_values_and_two_derivatives(case):
    y, given = arguments(case)
    if not case.loss._family.support.is_discrete:
        given["y"], y = y.requires_grad_(), None

    def at(backend):
        return lambda y=y, **given: log_prob(case.loss, y, backend=backend, **given)

    expected = expansion(at("kernels"), given, 2)
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(autograd, "apply")
        found = expansion(at("torch"), given, 2)
    assert_close(found[:2], expected[:2], **EXACT)
    assert_close(found[2], expected[2], rtol=1e-6, atol=1e-6)


@each_case
def test_float32_with_the_losses_own_shapes(case):
    y, given = arguments(case, dtype=np.float32)
    assert_agree(case.loss, y, {"f": given["f"]}, rtol=2e-5, atol=2e-6)


@pytest.mark.parametrize("case", CENSORED, ids=lambda case: case.name)
def test_censored(case):
    y, given = arguments(case)
    y = gibbs.Censored(y - tensor([0, 0, INF, 1, 0.01, INF]), y + tensor([0, INF, 0, 1, 0, INF]))
    value = log_prob(case.loss, y, **given)
    arrays = {name: x.detach().numpy() for name, x in given.items()}
    assert_close(value, torch.tensor(case.loss.given(**arrays).log_prob(y)))
    assert_agree(case.loss, y, given)


@each_case
def test_special_values_and_dropped_samples(case):
    y, given = arguments(case)
    f = given["f"].detach().clone()
    f[0], y[1] = NAN, NAN
    if not case.loss._family.has_logits:
        y[2], y[3] = INF, -7.5
    assert_close(*(log_prob(case.loss, y, f, backend=b) for b in ("torch", "kernels")), equal_nan=True)
    shared = {"scale": tensor(1.25).requires_grad_()} if case.loss._family.has_scale else {}
    weights, results = tensor([0, 0, 0, 0, 1, 2.5]), []
    for backend in "kernels", "torch":
        criterion = NLLLoss(case.loss, backend=backend)
        step = lambda f, c=criterion, **given: c(f, y, weights=weights, **given)  # noqa: E731
        results.append(expansion(step, {"f": f.requires_grad_(), **shared}, 1))
    assert_close(*results, **EXACT)


def leaves(**values):
    return {name: tensor(x).requires_grad_() for name, x in values.items()}


GAMMA = gibbs.from_loss(lambda y, f, k: k * y * np.exp(-f) - (k - 1) * np.log(y), k=2.0, support=(0, INF))
ON_UNIT = gibbs.from_loss(lambda y, f: 3 * np.log1p(10 * (y - f) ** 2), support=(0, 1))


@pytest.mark.parametrize(
    ("loss", "y", "given"),
    [
        (GAMMA, [1.0, 3e8, 1e-9, 2.0], {"f": [0, 20, -20, 0.7], "k": [0.1, 3, 50, 1e4]}),
        (gibbs.Barron(), [0.5] * 4, {"f": [0, 1, 2, 3], "alpha": [0.001, 0.3, 1.9, 4]}),
        (
            gibbs.AbsoluteError(support=(0, 1)),
            [0.5] * 4,
            {"f": [0.2, -30, 9, 0.7], "scale": [1e-4, 1, 0.1, 1e3]},
        ),
        (gibbs.from_residual(lambda u, c: u * u + (u > c), c=0.5), [0.1, 2], {"f": [0, 0.3], "c": [0.4, -1]}),
        (gibbs.from_residual(lambda u, c: c * u**4, c=1.0), [0.1, 2], {"f": [0, 0.3], "c": [1e-8, 50]}),
        (gibbs.SquaredError(support=gibbs.Integers()), [3, 9e5], {"f": [0.3, 9e5], "scale": [0.5, 40]}),
        (
            gibbs.Tweedie(),
            [0, 0.3, 50, 2, 1e-9, 1.001, 7],
            {
                "f": [0, 1, 3, 1, 0, 0, 2],
                "power": [1.5, 1.01, 1.3, 1.99, 1.5, 1.5, 1.9],
                "dispersion": [1, 0.01, 0.1, 2, 1, 1e-6, 0.15],
            },
        ),
    ],
)
def test_a_numeric_log_z_far_from_the_usual(loss, y, given):
    assert_agree(loss, tensor(y), leaves(**given), 2)


@pytest.mark.parametrize("loss", [ON_UNIT, gibbs.Huber(0.3, support=(0, 1))], ids=["user", "kinked"])
def test_a_series_for_many_rows_is_never_extrapolated(loss):
    f, y = torch.linspace(-20, 20, 20_000).double() + 1e-4, torch.rand(20_000).double()
    assert_agree(loss, y, {"f": f.requires_grad_()}, 2)
    f = torch.cat([f.detach()[1:], tensor([1e5])])
    expected = log_prob(loss, y, f)
    assert_close(log_prob(loss, y, f, backend="torch"), expected)
    assert_close(unread(loss, y, f), torch.cat([expected[:-1], tensor([NAN])]), equal_nan=True)


def unread(loss, y, f, **shape):
    """As a compiler gives it, with nothing done again on the host."""
    return torch.vmap(lambda f: log_prob(loss, y, f, backend="torch", **shape))(f[None])[0]


def with_a_well(y, f, width):
    return (y - 0.5) ** 2 - 5 * (f > 40) * np.exp(-(((y - 0.123) / width) ** 2))


def with_a_far_count(y, f, width):
    return -np.logaddexp(-(y**2), np.where(f > 40, -(((y - 70_001) * width) ** 2), -1e6 - y))


@pytest.mark.parametrize(
    ("fn", "support", "width"), [(with_a_well, (0, 1), 1e-5), (with_a_far_count, gibbs.Integers(0), 1.0)]
)
def test_a_peak_between_the_nodes_is_never_missed(fn, support, width):
    loss, f = gibbs.from_loss(fn, support=support, width=width), tensor([0, 50])
    expected = log_prob(loss, 1.0, f)
    assert expected[0] - expected[1] > 1e-4
    assert_close(unread(loss, 1.0, f), tensor([expected[0], NAN]), equal_nan=True)
    assert_close(log_prob(loss, 1.0, f, backend="torch"), expected)


def test_a_series_misses_no_narrow_feature():
    loss = gibbs.from_loss(lambda y, f: y * (f + 3 * np.exp(-(((f - 0.4321) / 1e-4) ** 2))), support=(0, 1))
    f = torch.linspace(0.431, 0.433, 300).double()
    assert_close(unread(loss, 0.5, f), log_prob(loss, 0.5, f), **EXACT)


def test_a_range_too_wide_for_the_rule_is_not_half_summed():
    assert_agree(gibbs.Huber(support=(0, INF)), tensor([1e200]), leaves(f=[1e200]), on_host=True)


@pytest.mark.parametrize(
    ("loss", "y", "f", "dtype"),
    [
        (gibbs.NegativeBinomial(2.5), [0, 3, 900], [1e4, 800, 1e4], torch.float64),
        (gibbs.from_residual(lambda u: np.sqrt(1 + (np.exp(u) - u) ** 2)), [-1e170], [0], torch.float64),
        (gibbs.from_residual(lambda u: np.log1p(np.where(u > 0, u**2, u**4))), [1e170], [0], torch.float64),
        (gibbs.StudentT(), [1e200, 0], [0, 1e160], torch.float64),
        (gibbs.StudentT(), [1e30, 0], [0, 1e20], torch.float32),
    ],
)
def test_an_overflow_that_a_logarithm_undoes(loss, y, f, dtype):
    given = {"f": tensor(f, dtype).requires_grad_()}
    given |= {name: tensor(x, dtype).requires_grad_() for name, x in loss.shape.items()}
    assert log_prob(loss, tensor(y, dtype), **given).isfinite().all()
    assert_agree(loss, tensor(y, dtype), given, rtol=1e-6, atol=0)


def focal(z):
    log_p = z - gibbs.logsumexp(z)[:, None]
    return -((1 - np.exp(log_p)) ** 2) * log_p


def by_cost(z):
    p = np.exp(z - z.max(axis=1, keepdims=True))
    p /= np.sum(p, -1)[..., None]
    return p @ np.tri(z.shape[1]) + np.where((p > 0.2) & (z < 9), np.sqrt(p - 0.2), 0) + np.cumsum(p, axis=1)


def through_a_view(z):
    first = z[:, :1]
    first *= 2
    return -z


@pytest.mark.parametrize("fn", [focal, by_cost, through_a_view])
def test_a_function_of_the_logits(fn):
    given = leaves(f=[[[0, 1.5, -INF], [0.3, -2, 1]]] * 2, scale=0.8)
    soft = tensor([[[0.5, 0.5, 0], [0.2, 0.2, 0.6]]] * 2)
    for y in torch.tensor([[0, 2], [1, 1]]), soft:
        assert_agree(gibbs.from_logits(fn), y, given, on_host=fn is through_a_view)
        expected = expansion(
            lambda y=y, **given: -log_prob(gibbs.from_logits(fn), y, **given).mean(), given, 1
        )
        for backend in "kernels", "torch":
            criterion = NLLLoss(gibbs.from_logits(fn), class_axis=-1, backend=backend)
            assert_close(
                expansion(lambda f, scale, c=criterion, y=y: c(f, y, scale=scale), given, 1), expected
            )
    if fn is not through_a_view:
        function = partial(log_prob, gibbs.from_logits(fn), torch.tensor([0, 2]))
        assert torch.autograd.gradgradcheck(function, [torch.randn(2, 3).double().requires_grad_()])


def test_what_a_rule_cannot_see_goes_through_the_host():
    hidden = gibbs.from_residual(lambda u, c: c * u * u - 900 * np.exp(-1e8 * (u - 29) ** 2), c=1.0)
    heavy = gibbs.from_residual(lambda u, c: c * np.log1p(u * u), c=2.0)
    with pytest.warns(gibbs.SlowLossWarning):
        untraced = gibbs.from_residual(lambda u, c: c * math.hypot(1.0, u), c=1.0)
    for loss, c in (hidden, 1.0), (heavy, 0.505), (untraced, 1.5):
        assert_agree(loss, tensor([0.5]), leaves(f=[0.1], c=c), on_host=True)
    with pytest.raises(gibbs.NotNormalizableError):
        log_prob(heavy, 0.0, tensor([0.0]), c=tensor(0.4), backend="torch")
    false = gibbs.from_loss(lambda y, f: y * np.exp(-f), support=(0, INF), log_z=lambda f: np.minimum(f, 30))
    assert log_prob(false, 0.0, tensor(2.0), backend="torch") == -2
    with pytest.raises(ValueError, match="log_z is false"):
        log_prob(false, 0.0, tensor(31.0), backend="torch")


@pytest.mark.parametrize(
    "loss",
    [gibbs.StudentT(), gibbs.ZeroInflated(gibbs.LogNormal()), gibbs.Barron(), gibbs.Hurdle(gibbs.Poisson())],
    ids=repr,
)
def test_a_mixture(loss):
    values = {"f": [[-1, 0, 2], [0.5, 1, 1.5]], "logits": [[0, -INF, 1], [0.3, 0, -2]]}
    given = leaves(
        **values, **{name: [0.8 * x, x, 1.1 * x] for name, x in loss.shape.items() if name != "zero"}
    )
    mixture, y = gibbs.Mixture(loss), tensor([0, 2])
    assert_agree(mixture, y, given)
    assert_agree(mixture, gibbs.Censored(y, y + tensor([INF, 1]))[torch.tensor([1, 0])], given)
    assert torch.autograd.gradgradcheck(lambda f: log_prob(mixture, y, f), [given["f"]])


def test_a_bad_value_in_a_tensor_is_nan_and_on_the_host_an_error():
    f, on_device = tensor([[0, 1], [0, 1]]), {"backend": "torch"}
    for value in [
        log_prob(gibbs.Huber(), 0.0, f[0], scale=tensor([1, -1]), **on_device),
        log_prob(gibbs.Pinball(), 0.0, f[0], tau=tensor([0.5, 1]), **on_device),
        log_prob(gibbs.Binomial(), 0.0, f[0], trials=tensor([2, 2.5]), **on_device),
        log_prob(gibbs.BinaryCrossEntropy(), tensor([1, 2]), f[0], **on_device),
        log_prob(gibbs.CrossEntropy(), torch.tensor([1, 2]), f, **on_device),
        log_prob(gibbs.CrossEntropy(), tensor([[0.5, 0.5], [0.5, 0.6]]), f, **on_device),
        log_prob(gibbs.Ordinal([0, 1]), 0.0, f[0], cuts=tensor([[0, 1], [1, 0]]), **on_device),
        log_prob(gibbs.Weibull(), gibbs.Censored(tensor([1, 3]), 2.0), f[0], **on_device),
        NLLLoss(gibbs.Huber(), reduction="none", **on_device)(f[0], 0.0, weights=tensor([1, -1])),
    ]:
        assert value.isnan().tolist() == [False, True]
    for options, message in [({"scale": -1.0}, "positive"), ({"delta": f[0][:, None]}, "larger than either")]:
        with pytest.raises(ValueError, match=message):
            log_prob(gibbs.Huber(), 0.0, f[0], **options, **on_device)
    with pytest.raises(ValueError, match="backend must be"):
        NLLLoss(gibbs.Huber(), backend="cuda")


@pytest.mark.parametrize("event_ndim", [0, 1])
def test_masks_ignored_labels_and_weights(event_ndim):
    z, labels = torch.randn(3, 2, 4).double(), torch.tensor([[0, -1], [-1, -1], [2, 3]])
    z[0, 0, 1], z[1, 0] = -INF, NAN
    loss, results = gibbs.CrossEntropy(ignore_index=-1), []
    weights = tensor([1, 2, 0.5]) if event_ndim else torch.rand(3, 2).double()
    for backend in "kernels", "torch":
        criterion = NLLLoss(loss, event_ndim=event_ndim, backend=backend)
        given = {"input": z.requires_grad_(), **leaves(scale=1.5)}
        results.append(expansion(partial(criterion, target=labels, weights=weights), given, 1))
    assert_close(*results, **EXACT)


@each_case
def test_the_meta_device(case):
    y, given = arguments(case)
    given = {name: x.detach().to("meta").requires_grad_() for name, x in given.items()}
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(operators, "apply")
        value = log_prob(case.loss, y.to("meta"), **given)
    assert value.is_meta and value.shape == (6,)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", ["student", "interval", "few_classes", "inflated"])
def test_function_transforms(name):
    case = BY_NAME[name]
    y, given = arguments(case, 3)
    f, func = given["f"].detach(), torch.func

    def total(f, y=y, backend="torch"):
        return log_prob(case.loss, y, f, backend=backend).sum()

    gradient = torch.autograd.functional.jacobian(partial(total, backend="kernels"), f)
    hessian = torch.autograd.functional.hessian(partial(total, backend="kernels"), f)
    assert_close(func.vmap(func.grad(total))(f, y), gradient)
    assert_close(func.jacfwd(partial(total, backend="auto"))(f), gradient)
    for outer, inner in product([func.jacfwd, func.jacrev], repeat=2):
        assert_close(outer(inner(total))(f), hessian)
    along = torch.randn_like(f)
    assert_close(torch.autograd.functional.hvp(total, f, along)[1], torch.tensordot(hessian, along, f.ndim))
    with forward_ad.dual_level():
        assert_close(
            forward_ad.unpack_dual(total(forward_ad.make_dual(f, along))).tangent, (gradient * along).sum()
        )


def test_one_graph_with_no_call_to_the_kernels():
    torch.compiler.reset()
    student, survival = (
        NLLLoss(loss, "scale", backend="torch") for loss in (gibbs.StudentT(), gibbs.Normal())
    )
    graphs = []

    def step(f, y, scale):
        censored = gibbs.Censored(y, y.where(y < 0, INF))
        return student(f, y, scale=scale) + survival(f, censored)

    def keep(graph, inputs):
        graphs.append(graph.code)
        return make_boxed_func(graph)

    fast = torch.compile(step, fullgraph=True, dynamic=True, backend=aot_autograd(fw_compiler=keep))
    for n, scale in (5, 0.5), (7, 0.7), (9, 0.9):
        given, y = {"f": torch.randn(n, requires_grad=True)}, torch.randn(n)
        assert_close(*(expansion(partial(g, y=y, scale=scale), given, 1) for g in (fast, step)))
    assert len(graphs) <= 4 and not any("gibbs" in code for code in graphs)


def test_gradients_by_sample_in_a_graph():
    torch.compiler.reset()
    by_sample, (f, y) = torch.vmap(torch.func.grad(NLLLoss(gibbs.LogCosh()))), torch.randn(2, 5)
    assert_close(torch.compile(by_sample, fullgraph=True, backend="aot_eager")(f, y), torch.tanh(f - y))


def test_censored_kernels_in_a_graph():
    torch.compiler.reset()
    criterion, given = NLLLoss(gibbs.Weibull()), leaves(input=[0.0, 1.0])
    fast = torch.compile(criterion, fullgraph=True, backend="aot_eager")
    for y in gibbs.Censored([1.0, 2.0], [1.0, INF]), gibbs.Censored(tensor([1, 2]), tensor([3, INF])):
        assert_close(*(expansion(partial(g, target=y), given, 1) for g in (fast, criterion)))
        assert torch.autograd.gradgradcheck(partial(criterion, target=y), [given["input"]])


def test_an_exported_program_keeps_gibbss_derivatives():
    criterion, y = NLLLoss(gibbs.Power(1.5), backend="torch"), tensor([0, 1, 2])
    program = torch.export.export(criterion, (torch.ones(3).double(), y))
    given = leaves(f=[0, 0.5, 3])
    assert_close(*(expansion(lambda f, g=g: g(f, y), given, 1) for g in (program.module(), criterion)))
    plain = program.run_decompositions()
    assert "gibbs" not in plain.graph_module.code
    assert_close(plain.module()(given["f"], y), criterion(given["f"], y))


def test_half_types_under_autocast():
    layer, x = torch.nn.Linear(4, 1), torch.randn(5000, 4)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        f = layer(x)
        ours, expected = (
            NLLLoss(gibbs.StudentT(), backend=b)(f, x[:, :1].bfloat16()) for b in ("torch", "kernels")
        )
    assert ours.dtype == torch.float32
    assert_close(ours, expected)
    assert_close(*(torch.autograd.grad(value, f) for value in (ours, expected)))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@each_case
def test_on_a_gpu(case):
    y, given = arguments(case)
    expected = expansion(partial(log_prob, case.loss, y), given, 1)
    given = {name: x.detach().cuda().requires_grad_() for name, x in given.items()}
    assert_close(
        expansion(partial(log_prob, case.loss, y.cuda()), given, 1), expected, check_device=False, **EXACT
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_in_a_cuda_graph():
    criterion, f = NLLLoss(gibbs.StudentT(), ["scale", "df"], device="cuda"), torch.zeros(9, device="cuda")
    criterion(f, 0.5)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        value = criterion(f, 0.5)
    f += 1
    graph.replay()
    assert_close(value, criterion(f, 0.5))
