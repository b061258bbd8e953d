"""Under torch.compile there is no graph break, and the results are the eager ones."""

import copy
import math

import numpy as np
import pytest
import torch

import gibbs
from gibbs.torch import NLLLoss, log_prob


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, fullgraph=True, backend=backend, **options)


def assert_as_eager(fast, eager, *args, parameters=(), **kwargs):
    ours, expected = fast(*args, **kwargs), eager(*args, **kwargs)
    torch.testing.assert_close(ours, expected)
    tensors = [t for t in (*args, *kwargs.values(), *parameters) if getattr(t, "requires_grad", False)]
    upstream = torch.randn_like(ours)
    torch.testing.assert_close(*(torch.autograd.grad(value, tensors, upstream) for value in (ours, expected)))


def predictions(*shape):
    return torch.randn(shape, requires_grad=True)


def test_a_training_step_under_inductor():
    network, classes = torch.nn.Linear(3, 2), NLLLoss(gibbs.CrossEntropy(), class_axis=1)
    student = NLLLoss(gibbs.StudentT(), learn=["df"], backend="torch")
    barron = NLLLoss(gibbs.Barron(), learn=["scale", "alpha"], reduction="none")

    def step(x, y):
        mean, raw = network(x).unbind(-1)
        value = student(mean, y, scale=student.constrain("scale", raw)) + barron(mean, y).square().mean()
        return value + classes(network(x).view(2, 4, 2), y[:4].gt(0).long().view(2, 2))

    parameters = [*network.parameters(), *student.parameters(), *barron.parameters()]
    assert_as_eager(
        compiled(step, "inductor"), step, torch.randn(8, 3), torch.randn(8), parameters=parameters
    )


def test_each_loss_gets_its_own_result_from_one_function():
    losses = [gibbs.Huber(1.0), gibbs.Huber(0.1), gibbs.LogCosh()]
    losses += [gibbs.from_residual(lambda u: 2 * np.log1p(u * u)), gibbs.from_residual(lambda u: u**4)]
    fast = compiled(log_prob)
    for loss in losses * 2:
        assert_as_eager(fast, log_prob, loss, torch.randn(5), predictions(5), scale=2.0)


def test_several_modules_share_compiled_code_only_if_their_losses_are_equal():
    with pytest.warns(gibbs.SlowLossWarning):
        untraced = gibbs.from_residual(lambda u: math.hypot(1.0, u))
    mine = gibbs.from_residual(lambda u, c: np.log1p(np.abs(u) ** c), c=3.0, bounds={"c": (1, np.inf)})
    modules = [NLLLoss(gibbs.Huber(), "scale", scale=1.0 + i) for i in range(10)]
    modules += [NLLLoss(gibbs.Huber(0.2), "scale"), NLLLoss(mine, ["scale", "c"]), NLLLoss(untraced)]
    modules.append(copy.deepcopy(modules[-2]))
    for module in modules:
        assert_as_eager(
            compiled(module), module, predictions(5), torch.randn(5), parameters=module.parameters()
        )


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_classes_with_changing_sizes(reduction):
    criterion = NLLLoss(gibbs.CrossEntropy(ignore_index=0), "scale", reduction)
    fast = compiled(criterion, dynamic=True)
    for n, k in [(4, 3), (7, 5), (6, 6)]:
        for y in (torch.arange(n) % k, torch.randn(n, k).softmax(-1)):
            assert_as_eager(fast, criterion, predictions(n, k), y, weights=torch.rand(n))


def test_vectors_events_counts_and_constants():
    def several(f, y, scale):
        return (
            vector(f, y)
            + events(f, y)
            + log_prob(poisson, y.abs().round(), f).sum(-1)
            + log_prob(per_output, y, f, scale=scale, event_ndim=1)
            + log_prob(per_output, 0.5, f, scale=[1.0, 2.0], delta=np.array([1.0, 0.5])).sum(-1)
        )

    vector = NLLLoss(gibbs.Mahalanobis(np.eye(2) + 0.5), "chol", "none")
    events = NLLLoss(gibbs.LogCosh(), reduction="none", scale=[1.0, 3.0], event_ndim=1)
    poisson, per_output, fast = gibbs.Poisson(), gibbs.Huber([0.3, 2.0]), compiled(several)
    for scale in np.linspace(0.1, 2, 12).tolist():
        assert_as_eager(
            fast, several, predictions(4, 2), torch.randn(4, 2), scale, parameters=[vector.raw_chol]
        )


def test_autocast_no_grad_and_errors():
    layer, criterion = torch.nn.Linear(3, 4), NLLLoss(gibbs.CrossEntropy())

    def step(x, labels):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            return criterion(layer(x), labels)

    fast, x, labels = compiled(step), predictions(4, 3), torch.arange(4)
    assert_as_eager(fast, step, x, labels)
    with torch.no_grad():
        torch.testing.assert_close(fast(x, labels), step(x, labels))
    with pytest.raises(ValueError, match="label from 0 to 3"):
        fast(x, labels + 1)


def test_classes_on_another_axis_and_a_censored_term():
    classes, noise = NLLLoss(gibbs.CrossEntropy(), class_axis=1), NLLLoss(gibbs.LogCosh(), "scale")
    z, y = predictions(2, 3, 3), torch.randn(2, 3, 3).softmax(1).bfloat16()
    assert_as_eager(compiled(classes), classes, z, y)

    def censored(f, t):
        return noise(f, t) - noise.given(f).log_sf(t).sum()

    fast = torch.compile(censored, backend="aot_eager")
    assert_as_eager(fast, censored, predictions(3), torch.randn(3), parameters=noise.parameters())


def test_a_second_derivative_is_right_or_refused():
    criterion, f = NLLLoss(gibbs.LogCosh(), reduction="sum"), predictions(3)

    def curvature(function):
        (gradient,) = torch.autograd.grad(function(f * 1, 0.0), f, create_graph=True)
        return torch.autograd.grad(gradient.sum(), f)[0]

    torch.testing.assert_close(curvature(compiled(criterion, "eager")), torch.cosh(f) ** -2)
    with pytest.raises(RuntimeError):
        curvature(compiled(criterion))


@pytest.mark.filterwarnings("ignore:Dynamo does not know how to trace")
def test_a_loss_made_inside_the_function_breaks_the_graph_and_is_still_right():
    def inside(f, delta):
        return log_prob(gibbs.Huber(delta), 0.0, 3 * f)

    fast = torch.compile(inside, backend="aot_eager")
    for delta in (0.5, 1.0, 2.0):
        assert_as_eager(fast, inside, predictions(5), delta)
