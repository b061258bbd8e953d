"""log Z of awkward losses against exact values, with the dense scan and with the per-sample one."""

import math

import numpy as np
import pytest
from numpy import inf, log, pi, sqrt
from scipy import special

import gibbs
from gibbs import _core
from gibbs._algorithms import integration

GAUSS = log(pi) / 2


def scanned_densely(loss, f=0.0):
    return loss.given(f).log_partition()


def scanned_per_sample(loss, f=0.0):
    args = (0.0, f, 1.0, *loss.shape.values())
    return _core.evaluate(integration.quadrature_kernel(loss._family), _core.LOG_PARTITION, args)


@pytest.fixture(params=[scanned_densely, scanned_per_sample])
def log_z(request):
    return request.param


def student(a):
    return special.betaln(0.5, a - 0.5)


WHOLE_LINE = {
    "far peak": (lambda u: (u - 1000) ** 2, GAUSS),
    "very far peak": (lambda u: (u + 3.3e9) ** 2, GAUSS),
    "far narrow peak": (lambda u: ((u - 12345.678) / 1e-4) ** 2, GAUSS + log(1e-4)),
    "narrow peak": (lambda u: (u / 1e-6) ** 2, -13.243145615039573),
    "narrowest peak": (lambda u: (u / 1e-200) ** 2, GAUSS + log(1e-200)),
    "widest peak": (lambda u: (u / 1e200) ** 2, GAUSS + log(1e200)),
    "far wide peak": (lambda u: ((u - 1e100) / 1e95) ** 2, GAUSS + log(1e95)),
    "offset": (lambda u: u * u + 1000, -999.4276350570753),
    "huge offset": (lambda u: u * u - 1e15, 1e15 + GAUSS),
    "two far wells": (lambda u: np.minimum(u * u, (u - 1000) ** 2), 1.2655121234846454),
    "two smooth wells": (lambda u: -np.logaddexp(-u * u, -((u - 777) ** 2)), GAUSS + log(2)),
    "two narrow wells": (lambda u: (u * u - 100) ** 2, -1.7302013981939588),
    "a pair of far wells": (lambda u: ((u - 5e4) ** 2 - 100) ** 2, -1.7302013981939588),
    "spike on a slab": (
        lambda u: -np.logaddexp(-u * u, 20 - (u * 1e9) ** 2),
        GAUSS + log(1 + np.exp(20) / 1e9),
    ),
    "a peak under a heavy tail": (
        lambda u: -np.logaddexp(-np.log1p(u * u), -((u - 1000) ** 2)),
        log(pi + sqrt(pi)),
    ),
    "far Cauchy": (lambda u: np.log1p((u - 1e6) ** 2), log(pi)),
    "heavy tail": (lambda u: 0.51 * np.log1p(u * u), 4.61887100303692),
    "heavier tail": (lambda u: 0.5005 * np.log1p(u * u), student(0.5005)),
    "shifted heavy tail": (lambda u: 0.52 * np.log1p((u - 300) ** 2), student(0.52)),
    "heavy tail without overflow": (lambda u: 1.01 * np.log1p(np.abs(u)), log(200)),
    "heavy tail that overflows early": (
        lambda u: 0.11 * np.log1p(u**10),
        log(0.2) + special.betaln(0.1, 0.01),
    ),
    "log-normal tail": (lambda u: np.log1p(np.abs(u)) ** 2, GAUSS + 0.25 + log(1 + math.erf(0.5))),
    "stretched tail": (lambda u: np.abs(u) ** 0.05, log(2) + special.gammaln(21)),
    "cusp": (lambda u: np.sqrt(np.abs(u - 0.5)), 1.3862943611198906),
    "sharp cusp": (lambda u: np.abs(u - 0.3) ** 0.1, log(2) + special.gammaln(11)),
    "kinks": (lambda u: np.maximum(np.abs(u) - 0.5, 0), 1.0986122886681098),
    "jump": (lambda u: np.abs(u) + np.where(u > 0.7, 2.0, 0.0), log(2 - np.exp(-0.7) + np.exp(-2.7))),
    "narrow notch": (
        lambda u: np.abs(u) - 20 * (np.abs(u - 5) < 1 / 1024),
        log(2 + np.expm1(20) * np.exp(-5) * 2 * np.sinh(1 / 1024)),
    ),
    "walls": (lambda u: np.where(np.abs(u - 1) < 3, 0.0, inf), log(6)),
    "one wall": (lambda u: np.where(u > 0.3, u, inf), -0.3),
    "islands": (lambda u: np.where(np.abs(np.abs(u) - 5) < 1, 0.0, inf), log(4)),
    "barrier": (lambda u: -np.log(np.maximum(1 - u * u, 0)), log(4 / 3)),
    "interior pole": (lambda u: 0.5 * np.log(np.abs(u)) + np.abs(u), log(2) + GAUSS),
    "interior pole off centre": (lambda u: 0.5 * np.log(np.abs(u - 0.7)) + np.abs(u - 0.7), log(2) + GAUSS),
    "overflow to inf": (lambda u: np.log(np.cosh(u)), log(pi)),
    "overflow with mass beyond": (lambda u: 0.01 * np.log(np.cosh(u)), special.betaln(0.5, 0.005)),
    "far peak that overflows at 0": (lambda u: np.log(np.cosh(u - 1000)), log(pi)),
    "overflow to NaN": (lambda u: -np.log(np.exp(u) / (1 + np.exp(u)) ** 2), 0.0),
    "overflow to -inf": (lambda u: u * u - np.log(np.cosh(u)), GAUSS + 0.25),
    "inf - inf far out": (lambda u: u**4 - u**4 / 2, log(2 * special.gamma(1.25) * 2**0.25)),
    "underflow": (lambda u: -np.log(np.exp(-u * u)), GAUSS),
    "0 / 0 at the centre": (lambda u: u**4 / u**2, GAUSS),
    "Gumbel": (lambda u: u + np.exp(-u), 0.0),
    "nearly a box": (lambda u: np.abs(u) ** 1000, log(2) + special.gammaln(1.001)),
}


@pytest.mark.parametrize("name", WHOLE_LINE)
def test_whole_line(name, log_z):
    function, expected = WHOLE_LINE[name]
    assert log_z(gibbs.from_residual(function)) == pytest.approx(expected, rel=1e-14, abs=1e-10)


def untraced(function, **options):
    with pytest.warns(gibbs.SlowLossWarning):
        loss = gibbs.from_residual(lambda u: function(np.asarray(u, dtype=float)), **options)
    assert not loss.compiled
    return loss


@pytest.mark.parametrize(
    "name", sorted(WHOLE_LINE.keys() - {"narrow notch", "huge offset", "a peak under a heavy tail"})
)
def test_whole_line_without_help_from_the_trace(name, log_z):
    function, expected = WHOLE_LINE[name]
    assert log_z(untraced(function)) == pytest.approx(expected, rel=1e-14, abs=1e-10)


@pytest.mark.parametrize("name", WHOLE_LINE)
def test_error_estimate_covers_the_error(name):
    function, expected = WHOLE_LINE[name]
    found = gibbs.from_residual(function).given(0.0).integrate_partition()
    assert abs(found.log_z - expected) <= found.error + 4e-16 * max(4, abs(expected))
    assert found.error <= 1e-10 * max(1, abs(expected))


def test_declared_breakpoints_show_a_notch_that_no_scan_could():
    function, expected = WHOLE_LINE["narrow notch"]
    loss = untraced(function, breakpoints=[5 - 1 / 1024, 5 + 1 / 1024])
    assert loss.given(0.0).log_partition() == pytest.approx(expected, abs=1e-10)


def test_overflow_error_of_a_python_function_ends_the_scan():
    with pytest.warns(gibbs.SlowLossWarning):
        heavy = gibbs.from_residual(lambda u: 0.51 * math.log1p(float(u) ** 2))
        light = gibbs.from_residual(lambda u: math.log(math.cosh(u)))
    assert heavy.given(0.0).log_partition() == pytest.approx(student(0.51), abs=1e-10)
    assert light.given(0.0).log_partition() == pytest.approx(log(pi), abs=1e-10)


def gamma(y, f):
    return y - (f - 1) * np.log(y)


def beta(y, f):
    return (1 - f) * np.log(y) + 0.5 * np.log1p(-y)


ON_SUPPORTS = {
    "log-normal": (
        lambda y, f: (np.log(y) - f) ** 2,
        (0, inf),
        [-40, -1, 9, 200],
        lambda f: GAUSS + f + 0.25,
    ),
    "gamma": (gamma, (0, inf), [0.002, 0.05, 0.5, 0.99, 1, 1.5, 30, 1e4, 1e8], special.gammaln),
    "shifted gamma": (lambda y, f: gamma(y - 3, f), (3, inf), [0.1, 0.5, 0.99, 1.5], special.gammaln),
    "inverse gamma": (lambda y, f: 1 / y + (f + 1) * np.log(y), (0, inf), [0.01, 1, 50], special.gammaln),
    "beta": (beta, (0, 1), [0.01, 0.5, 2, 500], lambda f: special.betaln(f, 0.5)),
    "Pareto": (lambda y, f: f * np.log(y), (1, inf), [1.001, 1.5, 40], lambda f: -log(f - 1)),
    "left half-line": (lambda y, f: -f * y, (-inf, 2), [1e-9, 1, 1e6], lambda f: 2 * f - log(f)),
    "timestamps": (lambda y, f: (y - f) ** 2, None, [1.7e9, -1e11], lambda f: GAUSS),
    "overflow inside": (lambda y, f: np.log(np.cosh(y - f)), (-1e6, 1e6), [0, 5000], lambda f: log(pi)),
    "NaN from overflow inside": (
        lambda y, f: -np.log(np.exp(y - f) / (1 + np.exp(y - f)) ** 2),
        (-1e4, 1e4),
        [0, -900],
        lambda f: 0,
    ),
    "huge interval": (lambda y, f: np.log1p((y - f) ** 2), (-1e300, 1e300), [0, 7], lambda f: log(pi)),
    "tiny interval": (
        lambda y, f: (y - f) ** 2,
        (1, 1 + 2.0**-48),
        [1, 0],
        lambda f: -48 * log(2) - (1 - f) ** 2,
    ),
    "zeta": (
        lambda y, f: f * np.log(y),
        gibbs.Integers(1),
        [1.001, 1.02, 1.5, 2, 9],
        lambda f: log(special.zeta(f)),
    ),
    "Hurwitz": (
        lambda y, f: f * np.log(y),
        gibbs.Integers(10**6),
        [1.5],
        lambda f: log(special.zeta(f, 1e6)),
    ),
    "Poisson": (lambda y, f: special.gammaln(y + 1) - f * y, gibbs.Integers(0), [-30, 0, 4, 9, 15], np.exp),
    "geometric": (
        lambda y, f: f * y,
        gibbs.Integers(0),
        [1e-20, 1e-9, 1e-3, 1, 900],
        lambda f: -log(-np.expm1(-f)),
    ),
    "negative integers": (
        lambda y, f: -f * y,
        gibbs.Integers(high=0),
        [1e-5, 2],
        lambda f: -log(-np.expm1(-f)),
    ),
    "long finite sum": (
        lambda y, f: f * y,
        gibbs.Integers(0, 10**9),
        [1e-9, -1e-8, 1e-3],
        lambda f: log(np.expm1(-f * (1e9 + 1)) / np.expm1(-f)),
    ),
    "wide discrete normal": (
        lambda y, f: ((y - 1e7) / f) ** 2,
        gibbs.Integers(),
        [3, 1e3, 1e6],
        lambda f: GAUSS + log(f),
    ),
    "one far integer": (lambda y, f: 100 * (y - f) ** 2, gibbs.Integers(), [1e12, -5], lambda f: 0),
    "discrete Cauchy": (
        lambda y, f: np.log(y * y + f * f),
        gibbs.Integers(),
        [0.1, 1e4],
        lambda f: log(pi / f / np.tanh(pi * f)),
    ),
}


@pytest.mark.parametrize("name", ON_SUPPORTS)
def test_on_a_support(name, log_z):
    function, support, predictions, exact = ON_SUPPORTS[name]
    loss = gibbs.from_loss(function, support=support)
    for f in map(float, predictions):
        assert log_z(loss, f) == pytest.approx(exact(f), rel=1e-14, abs=1e-10), f


def test_a_sum_is_not_taken_for_smooth_when_it_alternates(log_z):
    with pytest.warns(gibbs.SlowLossWarning):
        loss = gibbs.from_loss(
            lambda y, f: f * np.asarray(y, float) + np.asarray(y, float) % 2, support=gibbs.Integers(0)
        )
    assert log_z(loss, 1e-3) == pytest.approx(log((1 + np.exp(-1.001)) / -np.expm1(-2e-3)), abs=1e-10)


@pytest.mark.parametrize(("depth", "frequency", "width"), [(1, 1, 30), (50, 10, 10), (2000, 3, 20)])
def test_a_comb_of_wells(depth, frequency, width, log_z):
    loss = untraced(lambda u: depth * np.sin(frequency * u) ** 2 + (u / width) ** 2)
    assert log_z(loss) == pytest.approx(log(special.i0e(depth / 2) * width * sqrt(pi)), abs=1e-10)


@pytest.mark.parametrize("dim", [1, 2, 50, 10_000])
def test_radial_integral(dim):
    sphere = log(2) + dim / 2 * log(pi) - special.gammaln(dim / 2)
    p = gibbs.from_norm(lambda r: r).given(np.zeros((2, dim)), scale=[1, 3])
    for found in (p.log_partition(), p.integrate_partition().log_z):
        assert found == pytest.approx(sphere + special.gammaln(dim) + dim * log([1, 3]), rel=1e-12)


def test_every_instruction_set(isa, log_z):
    for name in ["very far peak", "heavy tail", "jump"]:
        function, expected = WHOLE_LINE[name]
        assert gibbs.from_residual(function).given(0.0).integrate_partition().log_z == pytest.approx(
            expected, abs=1e-10
        )
    assert log_z(
        gibbs.from_loss(lambda y, f: f * np.log(y), support=gibbs.Integers(1)), 1.5
    ) == pytest.approx(0.9602599027307852, abs=1e-10)


NO_DISTRIBUTION = {
    "Welsch": (lambda u: 100 * (1 - np.exp(-u * u / 2)), "left tail.*levels off"),
    "tall Welsch": (lambda u: 1e6 * (1 - np.exp(-u * u / 2)), "levels off"),
    "clipped": (lambda u: np.minimum(u * u, 100), "levels off"),
    "clipped very high": (lambda u: np.minimum(u * u, 1e100), "levels off"),
    "Geman-McClure": (lambda u: 1000 * u * u / (1 + u * u), "levels off"),
    "sigmoid": (lambda u: 5000 * np.exp(np.abs(u)) / (1 + np.exp(np.abs(u))), "levels off"),
    "constant": (lambda u: 0 * u, "levels off"),
    "at the limit": (lambda u: np.log1p(np.abs(u) / 100), r"like 1\*log\|"),
    "at the limit, with overflow": (lambda u: 0.5 * np.log1p(u * u), r"like 1\*log\|"),
    "below the limit": (lambda u: 0.3 * np.log1p(u * u), r"like 0\.6\*log\|"),
    "log log": (lambda u: np.log(2 + np.abs(u)) + np.log(np.log(2 + np.abs(u))), "not keep growing"),
    "tall log log": (lambda u: 1000 * np.log1p(np.log1p(u * u)), "not keep growing"),
    "root of a log": (lambda u: 100 * np.sqrt(np.log1p(u * u)), "not keep growing"),
    "flat on the left": (lambda u: np.maximum(u - 0.5, 0), "left tail.*levels off"),
    "flat on the right": (lambda u: np.maximum(-u, 0), "right tail.*levels off"),
    "linear": (lambda u: u, "left tail.*keeps falling"),
    "upside down": (lambda u: -u * u, "keeps falling"),
    "falls in the end": (lambda u: u * u - 1e-20 * u**4, "keeps falling"),
    "falls until it overflows": (lambda u: u * u - np.exp(u), "right tail.*keeps falling"),
}


@pytest.mark.parametrize("name", NO_DISTRIBUTION)
def test_infinite_z_is_explained(name, log_z):
    function, words = NO_DISTRIBUTION[name]
    with pytest.raises(gibbs.NotNormalizableError, match=f"{words}.*bounded support"):
        log_z(gibbs.from_residual(function))
    with pytest.raises(gibbs.NotNormalizableError, match=words):
        log_z(untraced(function))
    assert np.isfinite(log_z(gibbs.from_residual(function, support=(-3, 3))))


@pytest.mark.parametrize(
    ("function", "support", "words"),
    [
        (gamma, (0, inf), r"pole at y = 0\.0"),
        (lambda y, f: 1.5 * np.log(1 - y), (0, 1), r"pole at y = 1\.0.*-1\.5"),
        (lambda y, f: np.log(1 - y), (0, 1), r"pole at y = 1\.0"),
        (lambda y, f: -1 / y, (0, 1), r"y = "),
        (lambda y, f: y * y + np.log((y - 0.3) ** 2), None, r"pole at y = 0\.(3|29999)"),
        (lambda y, f: np.log(y), gibbs.Integers(1), "right tail"),
        (lambda y, f: np.log(y) + y, gibbs.Integers(0), r"-inf at y = 0\.0"),
        (lambda y, f: np.where(y > 2, -inf, y * y), None, "-inf at y = "),
    ],
)
def test_infinite_z_on_a_support(function, support, words, log_z):
    with pytest.raises(gibbs.NotNormalizableError, match=words):
        log_z(gibbs.from_loss(function, support=support))


@pytest.mark.parametrize(
    ("function", "support"),
    [
        (np.sqrt, None),
        (lambda u: u * u + np.sqrt(100 - u), None),
        (lambda u: u * u + np.log(u + 1e6), None),
        (lambda u: u * u + np.sqrt(u * u - 1), None),
        (lambda u: -np.log(1 - u * u), None),
        (lambda u: np.sqrt(u - 1e-3), (0, 1)),
        (lambda u: np.sqrt(u - 5), (0, 1)),
        (np.sqrt, gibbs.Integers(-1)),
        (np.sqrt, gibbs.Finite([-2.5, 1])),
    ],
)
def test_nan_gives_a_point_where_it_is_nan(function, support, log_z):
    with pytest.raises(ValueError, match="is NaN at") as raised:
        log_z(gibbs.from_residual(function, support=support))
    point = np.float64(str(raised.value).split("NaN at ")[1].split(" = ")[1].split(",")[0])
    with np.errstate(invalid="ignore"):
        assert np.isnan(function(point))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda u: u * u + 1e-3 * np.sin(1e9 * u), "cap on work"),
        (lambda u: np.log(2 + np.abs(u)) + 2 * np.log(np.log(2 + np.abs(u))), "did not reach"),
        (lambda u: (u - 1e20) ** 2, "did not reach"),
        (lambda u: np.full_like(u, inf), r"\+inf at every point"),
    ],
)
def test_what_cannot_be_integrated_is_refused(function, words):
    with pytest.raises(gibbs.IntegrationError, match=words):
        untraced(function).given(0.0).log_partition()


def test_an_error_names_the_sample():
    loss = gibbs.from_loss(lambda y, f: f * np.log(y), support=gibbs.Integers(1))
    with pytest.raises(gibbs.NotNormalizableError, match=r"f=0\.75"):
        loss.given(np.r_[np.linspace(2, 3, 50), 0.75, 0.5]).log_partition()


def test_many_declared_breakpoints():
    knots = np.linspace(0, 20, 126)[1:]
    loss = untraced(
        lambda u: np.floor(np.minimum(np.abs(u), 20) * 6.25) + np.maximum(np.abs(u) - 20, 0),
        breakpoints=[*knots, *-knots],
    )
    assert loss.given(0.0).log_partition() == pytest.approx(log(0.32 / -np.expm1(-1)), abs=1e-10)
    with pytest.raises(ValueError, match="breakpoints may hold at most"):
        gibbs.from_residual(np.abs, breakpoints=np.arange(300.0)).given(0.0).log_partition()


def test_a_pole_a_few_floats_outside_the_support_is_not_taken_to_be_at_its_end(log_z):
    with pytest.raises(gibbs.IntegrationError, match="near y = 1"):
        log_z(gibbs.from_loss(lambda y, f: 0.9 * np.log(1 - y), support=(0, 1 - 2.0**-52)))
