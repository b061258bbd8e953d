"""What NLLLoss learns, saves and gives back, and fits to a network's last layer."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

import gibbs
from gibbs.torch import NLLLoss, fit_last_layer, last_layer_features, log_prob

rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def minimise(criterion, *args):
    options = {"tolerance_grad": 1e-10, "tolerance_change": 1e-15, "line_search_fn": "strong_wolfe"}
    optimiser = torch.optim.LBFGS(criterion.parameters(), max_iter=200, **options)

    def closure():
        optimiser.zero_grad()
        value = criterion(*args)
        value.backward()
        return value

    optimiser.step(closure)


def test_it_learns_the_maximum_likelihood_scale_and_shape():
    y = 3 * rng.standard_t(3, size=500)
    criterion = NLLLoss(gibbs.StudentT(), ["scale", "df"], dtype=torch.float64)
    minimise(criterion, torch.zeros(500).double(), torch.from_numpy(y))
    df, _, scale = stats.t.fit(y, floc=0)
    assert (criterion.loss.df, criterion.scale) == pytest.approx((df, scale), rel=1e-4)
    p = criterion.given(torch.zeros(500, requires_grad=True).double())
    np.testing.assert_allclose(p.log_prob(y), stats.t.logpdf(y, criterion.loss.df, 0, criterion.scale))


def test_it_learns_a_covariance_and_a_scale_for_each_output():
    y = torch.from_numpy(rng.normal(size=(200, 2)) @ [[2.0, 1.0], [0.0, 0.5]])
    joint = NLLLoss(gibbs.Mahalanobis(np.eye(2)), "chol").double()
    apart = NLLLoss(gibbs.AbsoluteError(), "scale", scale=torch.ones(2), event_ndim=1).double()
    for criterion in (joint, apart):
        minimise(criterion, 0 * y, y)
    np.testing.assert_allclose(joint.loss.cov, y.T @ y / 200, rtol=1e-6)
    np.testing.assert_allclose(apart.scale, y.abs().mean(0), rtol=1e-6)
    assert apart.given(y).event_shape == (2,)


@pytest.mark.parametrize("bounds", [(1, np.inf), (1, 4), (-np.inf, 4), (-np.inf, np.inf)])
def test_each_kind_of_range(bounds):
    loss = gibbs.from_residual(lambda u, c: c * u * u, c=2.5, bounds={"c": bounds})
    criterion = NLLLoss(loss, "c", dtype=torch.float64)
    assert criterion.loss.c == pytest.approx(2.5, rel=1e-14)
    values = criterion.constrain("c", torch.linspace(-9, 9, 7))
    assert bounds[0] < values[0] and (values.diff() > 0).all() and values[-1] < bounds[1]

    def value(raw):
        return torch.func.functional_call(criterion, {"raw_c": raw}, (torch.ones(2).double(), 0.0))

    assert torch.autograd.gradcheck(value, [criterion.raw_c])


def test_a_head_replaces_the_modules_own_values():
    criterion = NLLLoss(gibbs.StudentT(), ["scale", "df"])
    f, raw, y = torch.randn(3, 8)
    scale = criterion.constrain("scale", raw)
    expected = -torch.distributions.StudentT(4.0, f, raw.exp()).log_prob(y).mean()
    value = criterion(f, y, scale=scale)
    torch.testing.assert_close(value, expected)
    value.backward()
    assert criterion.raw_scale.grad is None and criterion.raw_df.grad is not None
    torch.testing.assert_close(criterion.given(f, scale=scale).log_prob(y, reduce="mean"), -expected)


def test_saving_and_copying():
    def model(start):
        loss = gibbs.from_residual(lambda u, c: c * np.log1p(u * u), c=start, bounds={"c": (0.5, 9)})
        return nn.ModuleDict({"criterion": NLLLoss(loss, ["scale", "c"], scale=start)})

    trained, restored, file = model(2.0), model(5.0), io.BytesIO()
    torch.save(trained.state_dict(), file)
    file.seek(0)
    restored.load_state_dict(dict(torch.load(file, weights_only=True)))
    stored, f = pickle.dumps(trained), torch.randn(4)
    assert b"gibbs._" not in stored
    for other in (restored, pickle.loads(stored), copy.deepcopy(trained)):
        assert other.criterion.loss == trained.criterion.loss
        assert other.criterion(f, 0.0) == trained.criterion(f, 0.0)


def test_the_first_format_opens_and_a_later_one_is_refused():
    criterion = NLLLoss(gibbs.Barron(), ["scale", "alpha"])
    state = {
        "format": torch.tensor(1),
        "raw_scale": torch.tensor(3.0).log(),
        "raw_alpha": torch.tensor(3.0).log(),
    }
    criterion.load_state_dict(state)
    assert (criterion.scale, criterion.loss.alpha) == pytest.approx((3.0, 1.5))
    with pytest.raises(ValueError, match="format 2; upgrade gibbs"):
        criterion.load_state_dict(state | {"format": torch.tensor(2)})


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: NLLLoss(gibbs.Huber), TypeError, "gibbs loss"),
        (lambda: NLLLoss(gibbs.Huber(), "df"), ValueError, "it has scale, delta"),
        (lambda: NLLLoss(gibbs.Poisson(), "scale"), ValueError, "it has none"),
        (lambda: NLLLoss(gibbs.Poisson(), scale=2), TypeError, "no scale"),
        (lambda: NLLLoss(gibbs.Huber(), scale=0), ValueError, "scale must be positive"),
        (lambda: NLLLoss(gibbs.Huber(), reduction="max"), ValueError, "reduction must"),
        (lambda: NLLLoss(gibbs.Barron(2.0), "alpha"), ValueError, "strictly between 0.0 and 2.0"),
        (lambda: NLLLoss(gibbs.Mahalanobis(), "chol"), ValueError, "right size"),
    ],
)
def test_bad_options(call, error, message):
    with pytest.raises(error, match=message):
        call()


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(4, 1)  # defined first, and run last
        self.body = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Tanh())

    def forward(self, x, shift=0):
        return self.head(self.body(x + shift))


def test_the_features_are_those_of_evaluation_mode_and_the_network_is_kept():
    network, x = Network(), torch.randn(50, 3)
    network.head.eval()
    before = copy.deepcopy(network)
    found = last_layer_features(network, (x, x), batch_size=16)
    assert [m.training for m in network.modules()] == [m.training for m in before.modules()]
    assert not network.head._forward_pre_hooks
    torch.testing.assert_close(network.state_dict(), before.state_dict())
    np.testing.assert_allclose(found, before.eval().body(2 * x).detach(), atol=1e-6)
    np.testing.assert_array_equal(last_layer_features(network, x, layer="body"), x)
    with pytest.raises(ValueError, match="module of the network"):
        last_layer_features(network, x, layer=nn.Linear(4, 1))
    with pytest.raises(ValueError, match="one row of features"):
        last_layer_features(nn.Linear(3, 1), x.reshape(5, 10, 3))


def test_a_last_layer_fit_is_least_squares_on_the_features_even_with_a_dead_unit():
    import statsmodels.api as sm

    network = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 1)).double()
    x = torch.randn(200, 3).double()
    y = x[:, 0] + torch.randn(200)

    def check(fit, alive):
        features = last_layer_features(network, x)
        design = sm.add_constant(features[:, alive])
        expected = sm.OLS(y.numpy(), design).fit(cov_type="HC0").get_prediction(design)
        np.testing.assert_allclose(fit.predict(features), expected.predicted_mean, atol=1e-9)
        np.testing.assert_allclose(fit.prediction_stderr(features, "HC0"), expected.se_mean, rtol=1e-7)

    check(fit_last_layer(gibbs.SquaredError(), network, x, y), [0, 1, 2, 3])
    with torch.no_grad():
        network[0].bias[1] = -100
    with pytest.warns(gibbs.ConvergenceWarning, match="column 1"):
        check(fit_last_layer(gibbs.SquaredError(), network, x, y[:, None]), [0, 2, 3])


@pytest.mark.parametrize("device", ["lazy", "cuda", "mps"])
def test_tensors_on_another_device(device):
    if device == "lazy":
        # PyTorch's deferred tensors are a device that needs no hardware.
        pytest.importorskip("torch._lazy.ts_backend").init()
    elif not getattr(torch, device).is_available():
        pytest.skip(f"no {device} device")
    results = []
    for place in ("cpu", device):
        f, y = torch.linspace(-1, 2, 5).to(place).requires_grad_(), torch.ones(5).to(place)
        criterion = NLLLoss(gibbs.StudentT(), ["scale"], device=place)
        value = criterion(f, y) + log_prob(gibbs.Huber(), y, f).square().sum()
        tensors = [value, *torch.autograd.grad(value, [f, criterion.raw_scale])]
        assert {tensor.device.type for tensor in tensors} == {place}
        results.append([tensor.cpu() for tensor in tensors])
    torch.testing.assert_close(*results)
