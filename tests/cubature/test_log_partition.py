"""gibbs.log_partition against energies whose Z is known."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import special, stats

import gibbs


def elliptical(dim, df=None, centre=0.0, width=1.0, condition=100.0, seed=0):
    """The energy of a correlated normal or t with Z = 1."""
    rotation = np.linalg.qr(np.random.default_rng(seed).normal(size=(dim, dim)))[0]
    widths = width * np.geomspace(1, condition, dim)

    def energy(x):
        squared = (((x - centre) @ (rotation / widths)) ** 2).sum(axis=1)
        if df is None:
            return squared / 2 + dim / 2 * np.log(2 * np.pi) + np.log(widths).sum()
        constant = special.gammaln(df / 2) - special.gammaln((df + dim) / 2) + dim / 2 * np.log(df * np.pi)
        return (df + dim) / 2 * np.log1p(squared / df) + constant + np.log(widths).sum()

    return energy


def summed(*energies):
    return lambda x: -np.logaddexp.reduce([-energy(x) for energy in energies], axis=0)


def squared_norm(x):
    return (x * x).sum(axis=1)


def check(energy, dim, log_z, **options):
    result = gibbs.log_partition(energy, dim, rng=1, **options)
    assert result.error <= (1e-6 if dim <= 3 else 1e-3)
    assert abs(result.log_z - log_z) <= (1 if dim <= 3 else 4) * result.error


@pytest.mark.parametrize("dim", [1, 2, 3, 4, 10, 20])
@pytest.mark.parametrize("df", [None, 3.0, 0.5])
def test_correlated_normals_and_ts(dim, df):
    check(elliptical(dim, df), dim, 0.0)


@pytest.mark.parametrize("dim", [1, 3, 20])
@pytest.mark.parametrize("df", [None, 2.0])
def test_a_far_narrow_peak(dim, df):
    check(elliptical(dim, df, centre=1000.0, width=1e-6), dim, 0.0)


@pytest.mark.parametrize("offset", [-1e5, 1e5])
def test_an_offset_and_units_that_differ_by_coordinate(offset):
    units = np.array([1e-12, 1e15])
    check(lambda x: squared_norm(x / units) + offset, 2, np.log(np.pi * 1e3) - offset)


def test_scipy_densities():
    check(lambda x: -stats.multivariate_t([5, -3], [[2, 1], [1, 3]], df=4).logpdf(x), 2, 0.0)


@pytest.mark.parametrize("dim", [1, 2, 6, 20])
def test_several_modes(dim):
    centres = 20 * np.random.default_rng(dim).normal(size=(3, dim))
    parts = [elliptical(dim, centre=centre, condition=2, seed=k) for k, centre in enumerate(centres)]
    check(summed(*parts), dim, np.log(3))


@pytest.mark.parametrize("dim", [2, 10])
def test_a_spike_on_a_slab(dim):
    check(summed(elliptical(dim, width=1e-6, condition=2), elliptical(dim, condition=2)), dim, np.log(2))


def as_rows(centres, widths):
    parts = [elliptical(len(c), None, c, w, condition=3) for c, w in zip(centres, widths, strict=True)]
    return summed(*parts)


def as_norms(centres, widths):
    def energy(x):
        z = np.linalg.norm(x[:, None] - centres, axis=2) / widths
        return -np.log(np.exp(-z * z / 2) @ (np.sqrt(2 * np.pi) * widths) ** -x.shape[1])

    return energy


def as_scipy(centres, widths):
    parts = [stats.multivariate_normal(c, w * w) for c, w in zip(centres, widths, strict=True)]
    return lambda x: -special.logsumexp([np.atleast_1d(part.logpdf(x)) for part in parts], axis=0)


def in_place(centres, widths):
    def energy(x):
        total = np.full(len(x), -np.inf)
        for centre, width in zip(centres, widths, strict=True):
            term = np.full(len(x), -len(centre) * np.log(np.sqrt(2 * np.pi) * width))
            for column, middle in zip(x.T, centre, strict=True):
                term -= ((column - middle) / width) ** 2 / 2
            np.logaddexp(total, term, out=total)
        return -total

    return energy


@pytest.mark.parametrize(
    ("spelling", "dim"), [(as_rows, 2), (as_rows, 10), (as_norms, 5), (as_scipy, 8), (in_place, 6)]
)
def test_narrow_modes_at_random_places(spelling, dim):
    rng = np.random.default_rng(dim)
    centres = np.vstack([np.zeros(dim), 5 * rng.normal(size=(2, dim))])
    result = gibbs.log_partition(spelling(centres, np.array([1, *10 ** rng.uniform(-4, -2, 2)])), dim, rng=0)
    assert abs(result.log_z - np.log(3)) < 4 * result.error < 4e-3


def test_narrow_modes_in_some_coordinates():
    pair = as_rows(np.array([[0.0, 0.0], [4.3, -2.9]]), [1, 1e-3])
    check(lambda x: pair(x[:, :2]) + pair(x[:, 2:4]) + np.pi * x[:, 4] ** 2, 5, np.log(4))


def test_more_narrow_modes_than_can_be_listed_are_refused():
    centres = np.vstack([np.zeros(4), 2 * np.random.default_rng(0).normal(size=(45, 4))])
    with pytest.raises(gibbs.IntegrationError, match="no sample came near"):
        gibbs.log_partition(as_norms(centres, np.array([1] + [1e-3] * 45)), 4, rng=0)


def test_an_energy_that_takes_only_plain_arrays_and_a_running_profiler():
    def energy(x):
        if type(x) is not np.ndarray:
            raise TypeError
        return np.pi * squared_norm(x)

    for profiler in (lambda *event: None), None:
        sys.setprofile(profiler)
        check(energy, 1, 0.0)
        assert sys.getprofile() is profiler


def test_a_needle_is_found_from_a_hint():
    place = np.arange(6.0) * 7 - 11
    energy = summed(elliptical(6, 4.0, condition=2), elliptical(6, centre=place, width=1e-4, condition=2))
    # On another thread its terms are out of sight, as those of compiled code are.
    with ThreadPoolExecutor(1) as pool:
        check(lambda x: pool.submit(energy, np.asarray(x)).result(), 6, np.log(2), modes=place + 1e-4)


@pytest.mark.parametrize("dim", [2, 20])
@pytest.mark.parametrize(
    ("term", "z"),
    [
        (np.abs, 2.0),
        (lambda x: np.log1p(x * x), np.pi),
        (lambda x: np.exp(x) - x, 1.0),
        (lambda x: np.where(x > 0, x, np.inf), 1.0),
    ],
    ids=["kinked", "heavy", "skewed", "walled"],
)
def test_sums_over_coordinates(term, z, dim):
    check(lambda x: term(x).sum(axis=1), dim, dim * np.log(z))


def test_a_curved_valley():
    check(lambda x: x[:, 0] ** 2 + (x[:, 1] - x[:, 0] ** 2) ** 2, 2, np.log(np.pi))


def test_a_jump_at_the_mode_s_width():
    check(lambda x: np.where(np.abs(x[:, 0]) < 1, 0.0, np.inf), 1, np.log(2))


def test_the_standard_error_is_calibrated():
    dim = 5
    truth = np.log(2) + dim / 2 * np.log(np.pi) - special.gammaln(dim / 2) + special.gammaln(dim)
    results = [gibbs.log_partition(lambda x: np.sqrt(squared_norm(x)), dim, rng=seed) for seed in range(12)]
    scores = np.array([(result.log_z - truth) / result.error for result in results])
    assert 0.4 < np.sqrt(np.mean(scores**2)) < 1.8


def test_a_seed_repeats():
    first, again, other = (gibbs.log_partition(squared_norm, 4, rng=seed) for seed in (3, 3, 4))
    assert first == again != other


@pytest.mark.parametrize("dim", [2, 6])
@pytest.mark.parametrize(
    "energy",
    [
        lambda x: 100 * (1 - np.exp(-squared_norm(x))),
        lambda x: np.minimum(squared_norm(x), 1e4),
        lambda x: x.shape[1] / 2 * np.log1p(squared_norm(x)),
        lambda x: squared_norm(np.diff(x, axis=1)),
        lambda x: squared_norm(x[:, 1:]),
        lambda x: 0.5 * np.log1p(x[:, 0] ** 2) + squared_norm(x[:, 1:]),
        lambda x: squared_norm(np.maximum(x, 0)),
        lambda x: squared_norm(x[:, 1:]) - x[:, 0] ** 2,
        lambda x: x.sum(axis=1),
    ],
    ids=["bounded", "clipped", "limit", "singular", "ignored", "ridge", "one-sided", "saddle", "linear"],
)
def test_an_infinite_z_is_refused(energy, dim):
    with pytest.raises(gibbs.NotNormalizableError, match="Z is infinite"):
        gibbs.log_partition(energy, dim, rng=0)


@pytest.mark.parametrize(
    ("energy", "dim", "message"),
    [
        (lambda x: x[:, 0] ** 2 / 18 + squared_norm(x[:, 1:]) * np.exp(-x[:, 0]) + 2 * x[:, 0], 5, "weights"),
        (lambda x: (x[:, 0] * x[:, 1] - 1) ** 2, 2, "weights"),
        (lambda x: 1.01 * np.log1p(squared_norm(x)), 2, "beyond the range"),
        (lambda x: squared_norm((x - 1e9) / 1e-7), 2, "too narrow"),
        (lambda x: (x[:, 1] * (1 + x[:, 0] ** 2)) ** 2, 2, "endless ridge"),
        (lambda x: squared_norm(x) + np.log(squared_norm(x)) / 2, 2, "pole"),
        (lambda x: np.full(len(x), np.inf), 2, "every point"),
    ],
    ids=["funnel", "endless valley", "slow tail", "unresolved", "finite ridge", "pole", "no mass"],
)
def test_what_cannot_be_trusted_is_refused(energy, dim, message):
    with pytest.raises(gibbs.IntegrationError, match=message):
        gibbs.log_partition(energy, dim, rng=0)


@pytest.mark.parametrize(
    ("energy", "dim", "options", "error", "message"),
    [
        (squared_norm, 0, {}, ValueError, "dim must be"),
        (squared_norm, 2.0, {}, TypeError, "dim must be"),
        (3.0, 2, {}, TypeError, "energy must be a function"),
        (lambda x: x * x, 2, {}, ValueError, "returned shape"),
        (lambda x: (x * x).sum(), 2, {}, ValueError, "returned shape"),
        (lambda x: squared_norm(x) + 0j, 2, {}, TypeError, "real numbers"),
        (lambda x: (x - np.log(x)).sum(axis=1), 2, {}, ValueError, "NaN at"),
        (squared_norm, 2, {"modes": [1.0, 2.0, 3.0]}, ValueError, "modes must have shape"),
        (squared_norm, 2, {"modes": [1.0, np.nan]}, ValueError, "modes must be finite"),
        (lambda x: {}["mine"], 2, {}, KeyError, "mine"),
    ],
)
def test_bad_input(energy, dim, options, error, message):
    with pytest.raises(error, match=message):
        gibbs.log_partition(energy, dim, rng=0, **options)
