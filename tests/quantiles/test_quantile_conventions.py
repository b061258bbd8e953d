import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gibbs

LOSSES = [
    gibbs.Huber(),
    gibbs.Barron(),
    gibbs.LogCosh(support=(-1, 3)),
    gibbs.Poisson(),
    gibbs.BinaryCrossEntropy(),
    gibbs.SquaredError(support=gibbs.Integers()),
    gibbs.from_loss(lambda y, f: (y - f) ** 2 * (1 + f * f)),
]
METHODS = ["cdf", "sf", "log_cdf", "log_sf", "icdf", "isf"]
each_loss = pytest.mark.parametrize("loss", LOSSES, ids=repr)


@each_loss
@pytest.mark.parametrize("name", METHODS)
def test_nan_types_and_shapes(loss, name):
    def call(f, x):
        return getattr(loss.given(f), name)(x)

    clean = call(0.5, 0.25)
    assert type(clean) is np.float64
    assert_array_equal(call([0.5, np.nan, 0.5], [0.25, 0.25, np.nan]), [clean, np.nan, np.nan])
    single = call(np.float32([0.5]), 0.25)
    assert single.dtype == np.float32 and single == np.float32(clean)
    assert call(np.empty((0, 3)), 0.25).shape == (0, 3)

    f, x = np.array([[0.5], [1.0], [-0.5]], ">f8"), np.array([[0.125, 0.25, 0.5, 0.75]], np.float16)[:, ::-1]
    f.flags.writeable = False
    expected = [[call(float(a), float(b)) for b in x[0]] for a in f[:, 0]]
    assert_allclose(call(f, x), expected, rtol=1e-12)
    assert_allclose(call(f.T, x.T), np.transpose(expected), rtol=1e-12)


@each_loss
def test_the_ends_of_the_line(loss):
    p = loss.given(0.5)
    assert p.cdf([-np.inf, np.inf]).tolist() == [0, 1]
    assert p.log_sf([-np.inf, np.inf]).tolist() == [0, -np.inf]
    assert p.log_mass([-np.inf, 1, np.inf], [np.inf, 1, np.inf]).tolist() == [0, -np.inf, -np.inf]
    assert_allclose(p.log_mass([-np.inf, 0.5], [0.5, np.inf]), [p.log_cdf(0.5), p.log_sf(0.5)], rtol=1e-12)
    assert p.interval(1) == (p.icdf(0), p.icdf(1))


@each_loss
def test_bad_points(loss):
    p = loss.given(np.zeros(3))
    with pytest.raises(ValueError, match=r"q must be in \[0, 1\]; got 1.5 at index 2"):
        p.icdf([0.1, 0.2, 1.5])
    with pytest.raises(ValueError, match=r"level must be in \[0, 1\]; got 95"):
        p.interval(95)
    with pytest.raises(ValueError, match=r"low must not exceed high; got 2\.0 and 1\.0 at index 1"):
        p.log_mass([0.0, 2.0, 0.0], 1.0)
    with pytest.raises(ValueError, match=r"\(3, 1\).*\(3,\)"):
        p.cdf(np.zeros((3, 1)))
    with pytest.raises(TypeError, match="y must hold real numbers"):
        p.cdf(1j)


@pytest.mark.parametrize("loss", [gibbs.Huber(), gibbs.Barron(), gibbs.LogCosh(support=(0, 1))], ids=repr)
def test_a_bad_scale(loss):
    with pytest.raises(ValueError, match=r"scale .* at index 1"):
        loss.given([0.0, 0.0], scale=[1.0, -1.0]).cdf(0.5)


@pytest.mark.parametrize(
    ("p", "why"),
    [
        (gibbs.CrossEntropy().given([0.0, 1.0]), "classes have no order"),
        (gibbs.Mahalanobis(np.eye(2)).given([0.0, 1.0]), "vectors"),
        (gibbs.from_norm(lambda r: r).given([0.0, 1.0]), "vectors"),
        (gibbs.Huber().given([0.0, 1.0], event_ndim=1), "event_ndim=0"),
    ],
)
def test_outcomes_without_an_order(p, why):
    for name in [*METHODS, "interval"]:
        with pytest.raises(TypeError, match=f"{name} has no meaning.*{why}"):
            getattr(p, name)(0.5)
    with pytest.raises(TypeError, match=why):
        p.log_mass(0, 1)


@pytest.mark.filterwarnings("ignore::gibbs.SlowLossWarning")
@pytest.mark.parametrize("traced", [True, False])
@pytest.mark.parametrize(
    ("function", "support", "ends"),
    [
        (lambda u: np.where(np.abs(u) < 1, 0.0, np.inf), None, [1, 5]),
        (lambda u: np.where(np.abs(u) <= 1, u, np.inf), (2, 9), [2, 5]),
        (lambda u: np.where(u > 0, u, np.inf), None, [3, np.inf]),
        (lambda u: np.where(u > -1000, u * u, np.inf), None, [-1997, np.inf]),
        (lambda u: np.where(np.abs(np.abs(u) - 5) < 1, 0.0, np.inf), None, [-9, 15]),
        (lambda u: -np.log(np.maximum(1 - u * u, 0)), None, [1, 5]),
        (lambda u: np.where(np.abs(u) < 2, 0.0, np.inf), gibbs.Integers(), [0, 6]),
        (lambda u: np.where(np.abs(u) < 2, 0.0, np.inf), gibbs.Integers(-50, 50), [0, 6]),
        (lambda u: np.where(u < 1, u * u, np.inf), gibbs.Finite([0.1, 4.5, 7]), [0.1, 4.5]),
        (lambda u: np.where(np.abs(u) < 1e40, 0.0, np.inf), None, [-2e40, 2e40]),
        (
            lambda u: np.where((np.cos(np.pi * u) > 0.5) & (u < 300), abs(u), np.inf),
            gibbs.Integers(),
            [-np.inf, 599],
        ),
        # Overflow is no wall.
        (lambda u: np.log1p(u * u), None, [-np.inf, np.inf]),
        (lambda u: u * u, None, [-np.inf, np.inf]),
        (lambda u: u + np.exp(-u), None, [-np.inf, np.inf]),
        (lambda u: np.log(np.cosh(u)), (-1e6, 1e6), [-1e6, 1e6]),
        (lambda u: -np.log(np.exp(-u * u)), None, [-np.inf, np.inf]),
        (lambda u: u + np.exp(1 / u), (3, np.inf), [3, np.inf]),
        (lambda u: np.abs(u), (0.1, 0.7), [0.1, 0.7]),
    ],
)
def test_the_extreme_quantiles_stop_at_walls(function, support, ends, traced):
    loss = gibbs.from_residual(
        function if traced else lambda u: function(np.asarray(u, float)), support=support
    )
    p = loss.given(3.0, scale=2.0)
    assert_allclose([p.icdf([0, 1]), p.isf([1, 0]), p.interval(1)], [ends] * 3, rtol=4e-16)


def test_a_wall_that_moves_with_the_prediction():
    p = gibbs.from_loss(lambda y, f: np.where(y < f, y, np.inf), support=(0, np.inf)).given(
        [[1.0], [np.nan], [7.0]]
    )
    assert_array_equal(p.icdf([[0, 1]]), [[0, 1], [np.nan, np.nan], [0, 7]])
