"""The likelihood-ratio, score and Vuong tests."""

from __future__ import annotations

import dataclasses
import itertools
import math
from typing import TYPE_CHECKING

import numpy as np
import scipy.linalg
import scipy.special

from gibbs._base.arrays import Array
from gibbs._base.frames import column_names
from gibbs._model.loss import family_of
from gibbs._stats.fitting import Fit
from gibbs._stats.fitting.arguments.inputs import as_matrix
from gibbs._stats.fitting.arguments.prepare import is_translation_invariant, prepare
from gibbs._stats.fitting.formulas.reading import more_columns
from gibbs._stats.fitting.objective.problem import Problem
from gibbs._stats.fitting.results import information
from gibbs._stats.fitting.results.covariance import Covariance
from gibbs._stats.fitting.results.dependence import Dependence, Groups
from gibbs._stats.fitting.results.hypothesis import HypothesisTest, describe, quadratic_test
from gibbs._stats.fitting.results.reference import Reference, upper_tail
from gibbs._stats.fitting.results.sandwich import POWERS, Sandwich
from gibbs._stats.inputs import gives_masses

from . import nesting, vuong
from .weighted_chi_squared import weighted_tail

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

# The weight of the pooled variance in a score test, chosen by simulation.
_POOLED_DF = 4.0


def lr_test(
    small: Fit, big: Fit, kind: str = "sandwich", groups: Groups = None, *, lags: int | None = None
) -> HypothesisTest:
    """Test a fit against a larger one that contains it, by twice the gain in log-likelihood.

    Parameters
    ----------
    small, big
        Fits to the same y. ``big`` adds columns, a model of the scale or of a shape, or learned shapes,
        as `NegativeBinomial` does to `Poisson`, and `ZeroInflated` to any loss.
    kind, groups, lags
        As in `Fit.cov`. Under ``"model"`` the reference is χ², or the exact F for least squares. Under a
        sandwich it is a weighted sum of χ², which allows for the wrong noise.

    Examples
    --------
    >>> x, y = np.arange(8.0), [1, 2, 5, 7, 8, 11, 13, 16]
    >>> line = gibbs.fit(gibbs.SquaredError(), x, y)
    >>> parabola = gibbs.fit(gibbs.SquaredError(), np.column_stack([x, x**2]), y)
    >>> round(gibbs.lr_test(line, parabola, kind="model").statistic, 2)
    3.25
    """
    _check_comparable(small=small, big=big)
    evidence, record = big._evidence, big._record
    dependence = _shared_dependence(big, small, groups, lags, kind)
    _check_unpenalised(small=small, big=big)
    df = big.n_params - small.n_params
    if df < 1:
        nesting.refuse(f"it has {small.n_params} parameters, and big has {big.n_params}")
    shapes = nesting.restricted_shapes(small, big)
    for name in (shape.name for shape in record.shapes if shape.design and shapes.get(shape.name)):
        raise ValueError(
            f"small holds {name} at a bound, where big's slopes for it have no meaning and the statistic is "
            f"not chi-squared. Test small against one {name} for all rows, and that against big"
        )
    for fit in (small, big):
        fit._evidence.require_regular()
    in_mean = df == record.n_coefficients - small._record.n_coefficients
    weights, reference = np.ones(df), Reference()
    if kind != "model" or (small._evidence.has_rows and evidence.has_rows):
        rows = nesting.restrictions(small._evidence.solution(), evidence.solution(), shapes)
        if kind != "model" and len(rows):
            weights[: len(rows)], reference = _variance_ratios(big, rows, kind, dependence)
    if kind == "model" and in_mean and record.learns_noise:
        weights, reference = (
            weights * evidence.inflation(),
            Reference(trace_df=evidence.residual_df() * record.n_outputs),
        )
    statistic = 2 * (big.log_likelihood - small.log_likelihood) / record.weight_unit
    rounding = 1e-6 + 1e-12 * abs(big.log_likelihood) / record.weight_unit
    if statistic < -(1e-3 if any(shapes.values()) else 0) - rounding:
        nesting.refuse(
            f"its log-likelihood is higher by {-statistic / 2:.3g} (or big is at a poor local maximum)"
        )
    statistic = statistic if statistic > rounding or not any(shapes.values()) else 0.0
    statistic = max(statistic, 0.0)
    gain, denominator = statistic, reference.trace_df
    text = (
        describe(df, math.inf)
        if np.ptp(weights) == 0 and kind == "model"
        else "a multiple of chi-squared(1)"
        if df == 1
        else f"a weighted sum of {df} chi-squared(1)"
    )
    if denominator < math.inf:
        text = (
            f"F({df}, {denominator:.4g})"
            if kind == "model"
            else f"{text}, over a variance with {denominator:.4g} degrees of freedom"
        )
        if in_mean and record.learns_noise:
            # The gain at big's own scale. Small's scale has grown to hide some of it.
            n = record.n_obs * record.n_outputs
            gain = n * math.expm1(min(statistic / n, 500))
            text += ", after a monotone change"
    pvalue = weighted_tail(gain, weights, denominator)
    if any(shapes.values()):
        # Under the null, half of all estimates end on the boundary and gain nothing.
        pvalue = (pvalue + weighted_tail(gain, weights[:-1], denominator)) / 2
        text += ", mixed equally with one term fewer, as the null is on a boundary"
        # With more, the mixture depends on their correlation, and this one is the most cautious.
        text += f" (an upper bound: it is on {sum(shapes.values())})" * (sum(shapes.values()) > 1)
    return HypothesisTest(statistic, pvalue, df, "Likelihood-ratio test", text)


def _variance_ratios(big: Fit, rows: Array, kind: str, dependence: Dependence) -> tuple[Array, Reference]:
    """The restrictions' covariance over their inverse information: its eigenvalues, less their noise."""
    covariance = big._evidence.covariance(kind, dependence)
    robust, reference = covariance.among(rows), covariance.reference(rows)
    plain = rows @ big._evidence.bread(kind) @ rows.T * big._record.weight_unit
    size = np.outer(plain.diagonal(), plain.diagonal()) ** 0.5
    ratios = scipy.linalg.eigvalsh(robust / size, plain / size)
    mean = ratios.mean()
    if (scatter := np.sum((ratios - mean) ** 2)) > 0:
        ratios = mean + (ratios - mean) * math.sqrt(max(0.0, 1 - reference.scatter * mean**2 / scatter))
    return ratios, reference


def _shared_dependence(
    fit: Fit, other: Fit, groups: Groups, lags: int | None, kind: str = "sandwich"
) -> Dependence:
    other._evidence.dependence(groups, lags, kind)
    return fit._evidence.dependence(groups, lags, kind)


def score_test(
    small: Fit,
    big_X: ArrayLike | str | Fit,
    kind: str = "sandwich",
    groups: Groups = None,
    *,
    lags: int | None = None,
    data: object = None,
) -> HypothesisTest:
    """Test whether more columns would improve a linear fit, without fitting them.

    Parameters
    ----------
    small
        A result of `fit`.
    big_X
        Its columns with the new ones, for the same rows: a matrix, a formula, or a fit that has them.
    kind, groups, lags
        As in `Fit.cov`.
    data
        The frame that a formula reads, if not small's own.

    Examples
    --------
    >>> x, y = np.arange(8.0), [1, 2, 5, 7, 8, 11, 13, 16]
    >>> line = gibbs.fit(gibbs.SquaredError(), x, y)
    >>> round(gibbs.score_test(line, np.column_stack([x, x**2]), kind="model").statistic, 2)
    2.67
    """
    _check_comparable(small=small)
    dependence = small._evidence.dependence(groups, lags, kind)
    _check_unpenalised(small=small)
    if small._record.design is None:
        raise ValueError("score_test needs a linear model from gibbs.fit; fit both models and use lr_test")
    small._evidence.require_regular()
    problem, theta, directions = _enlarged(small, _columns(small, big_X, data))
    model = problem.model
    noise = np.eye(model.size)[model.mean.size :, model.free[model.mean.size :]]
    old = scipy.linalg.block_diag(directions, noise)
    new = np.pad(nesting.complement(directions), ((0, len(noise)), (0, 0)))
    sandwich = Sandwich(problem, theta, information.sharp_kinks(problem, theta), directions.shape[1])
    slope = _score_slope(sandwich, kind)
    inverse = information.invert(old.T @ slope @ old, np.arange(old.shape[1]))
    if inverse is None:
        raise ValueError("the information matrix is singular at small's estimate; fit big_X and use lr_test")
    # The new columns' scores, less the part that refitting the old parameters would absorb.
    efficient = new.T - new.T @ slope @ old @ inverse @ old.T
    weighting, q = sandwich.weighting, len(efficient)
    free = weighting.n - model.mean.size / len(model.mean.outputs)
    if kind in POWERS:
        # As Wald's test of the step that the working model would take.
        root = new.T @ sandwich.working.root
        bread = new @ root @ root.T @ efficient
        covariance, step = (
            sandwich.corrected(kind, dependence, bread),
            new.T @ bread @ sandwich.working.gradient,
        )
        among, reference = covariance.among(new.T), covariance.reference(new.T)
        if not (model.family.is_quadratic and problem.is_plain):
            dispersion = sandwich.working.dispersion(problem.sample) * weighting.n / max(free, 1)
            # Beside a kink the size of a row's score hardly varies, so its own says nothing more.
            own_df = 0.0 if sandwich.kinks and not dependence else reference.trace_df / q
            # The sum over a group is nearer to normal than one row's score.
            own_df *= min((len(codes) / (codes.max() + 1) for codes in dependence.groups), default=1.0)
            among = _steadied(among, root @ root.T * weighting.unit * dispersion, own_df)
        return quadratic_test("Score test", step, among, reference)
    if free <= 0 and (kind == "HC1" or small._record.learns_noise):
        raise ValueError(
            "big_X has a column for every observation, and leaves no residual degrees of freedom"
        )
    variance = slope * weighting.unit if kind == "model" else sandwich.meat(dependence, kind == "HC1")
    if kind == "HC1":
        variance = variance * (weighting.n - bool(dependence.groups)) / free
    score = efficient @ sandwich.gradient()
    test = quadratic_test("Score test", score, Covariance(variance).among(efficient), Reference())
    if kind != "model" or not small._record.learns_noise:
        return test
    # For least squares the statistic is n R², and this is its exact F.
    n, df = (count * len(model.mean.outputs) for count in (weighting.n, free))
    pvalue = upper_tail(df * test.statistic / (n - test.statistic), q, df) if test.statistic < n else 0.0
    return dataclasses.replace(test, pvalue=pvalue, reference=f"F({q}, {df:.4g}), after a monotone change")


def _steadied(own: Array, pooled: Array, df: float) -> Array:
    """A covariance with ``df`` degrees of freedom, drawn toward the pooled one where it is the smaller.

    Only normal scores have a spread that says nothing of their mean. A few signs or counts often agree, and
    then show no spread just when their mean is far out.
    """
    size = np.sqrt(np.outer(pooled.diagonal(), pooled.diagonal()))
    if not (df < math.inf and size.all()):
        return own
    ratios, vectors = scipy.linalg.eigh(own / size, pooled / size)
    back = pooled / size @ vectors
    return own + (back * (1 - ratios).clip(0) * _POOLED_DF / (_POOLED_DF + df)) @ back.T * size


def _columns(small: Fit, big_X: ArrayLike | str | Fit, data: object) -> ArrayLike:
    rows, options = small._evidence.solution().problem.memory, small._evidence.options
    if isinstance(big_X, str):
        return more_columns(
            big_X, small._origin.data if data is None else data, options, small._origin, rows.block
        )
    if data is not None:
        raise TypeError("only a formula reads data=, and big_X is none")
    if not isinstance(big_X, Fit):
        return options.on_kept_rows("big_X", big_X)
    _check_comparable(small=small, big_X=big_X)
    own, other = (fit.names[fit._record.n_coefficients :] for fit in (small, big_X))
    if own != other or type(small.loss) is not type(big_X.loss) or big_X._record.design is None:
        raise ValueError("score_test tests more columns of f, but big_X differs in other ways; use lr_test")
    return big_X._evidence.solution().problem.memory.block["X"]


def _enlarged(small: Fit, big_X: ArrayLike) -> tuple[Problem, Array, Array]:
    """The problem with more columns, small's estimate in it, and the directions in which small can move."""
    solution, options = small._evidence.solution(), small._evidence.options
    options.row_order.check(big_X=big_X)
    X, rows, inner = as_matrix("big_X", big_X), solution.problem.memory, solution.problem.model.mean
    if len(X) != rows.n_rows:
        raise ValueError(f"big_X has {len(X)} rows, but small was fitted to {rows.n_rows}")
    options = dataclasses.replace(options, lenient=False, labels={"X": column_names(big_X)})
    try:
        problem = prepare(options, rows.replace(X=X))[0]
    except ValueError as error:
        raise ValueError(f"with big_X as X, {error}") from None
    outer = problem.model.mean
    problem = dataclasses.replace(problem, model=dataclasses.replace(solution.problem.model, mean=outer))
    found, left_over = nesting.regress(
        problem,
        nesting.columns_of(solution, inner.design, "X"),
        lambda block: nesting.spanning(problem.model).dense(block.X, len(block)),
    )
    if left_over > nesting.SPANNED or outer.size <= inner.size:
        raise ValueError("big_X must hold the columns that small was fitted to, and at least one more")
    cuts, coefficients = problem.model.cuts, solution.theta[: inner.size]
    directions = np.kron(np.eye(len(outer.outputs)), found[bool(cuts) :])
    theta = np.concatenate([directions @ coefficients, solution.theta[inner.size :]])
    if cuts:
        theta[cuts] -= found[0] @ coefficients
    return problem, theta, directions


def _score_slope(sandwich: Sandwich, kind: str) -> Array:
    problem, theta = sandwich.problem, sandwich.theta
    loss, first = problem.model.loss, problem.model.mean.size
    is_regular = (
        problem.is_plain
        and family_of(loss).is_scalar
        and not (problem.model.has_cuts or family_of(loss).has_atom)
    )
    if kind == "model" and (
        sandwich.kinks or (is_regular and (family_of(loss).predicts_y or len(theta) > first))
    ):
        # Away from its maximum, the larger model's observed information need not be positive.
        return information.expected_information(problem, theta)
    if sandwich.kinks:
        return sandwich.kinked_slope(kind)
    slope = problem.evaluate(theta, 2).information
    if (
        kind == "model"
        and information.invert(slope, problem.model.free) is None
        and family_of(loss).is_scalar
    ):
        return information.expected_information(problem, theta)
    if family_of(loss).is_quadratic and is_translation_invariant(loss) and problem.is_plain:
        # This block is a multiple of the score itself, so its mean is zero under the null.
        slope[:first, first:] = slope[first:, :first] = 0
    return slope


def vuong_test(
    a: Fit, b: Fit, *, correction: str | None = None, groups: Groups = None, lags: int | None = None
) -> HypothesisTest:
    """Test whether two models that are not nested are equally far from the truth, in KL divergence.

    The statistic is about standard normal if they are, and positive if ``a`` is nearer. The p-value is
    two-sided. Fits that can be seen to be nested are refused: use `lr_test` for those. So are fits that
    differ by no more than two estimates of one model could.

    Parameters
    ----------
    correction
        ``"aic"`` or ``"bic"`` charges each model for its parameters as that criterion does.
    groups, lags
        As in `Fit.cov`.

    Examples
    --------
    >>> y = np.random.default_rng(0).laplace(size=2000)
    >>> laplace = gibbs.fit_noise(gibbs.AbsoluteError(), y, 0.0)
    >>> normal = gibbs.fit_noise(gibbs.SquaredError(), y, 0.0)
    >>> gibbs.vuong_test(laplace, normal).statistic > 3
    True
    """
    if correction not in (None, "aic", "bic"):
        raise ValueError(f'correction must be None, "aic" or "bic"; got {correction!r}')
    _check_comparable(a=a, b=b)
    extra = a._evidence.degrees_of_freedom() - b._evidence.degrees_of_freedom()
    dependence = _shared_dependence(a, b, groups, lags)
    gains = vuong.Gains(a._evidence, b._evidence, dependence)
    if gains.spread <= 1e-14 * gains.n:
        raise ValueError("a and b give every row the same probability, so there is nothing to test")
    for (inner, small), (outer, big) in itertools.permutations({"a": a, "b": b}.items()):
        if nesting.is_nested(small, big):
            raise ValueError(
                f"{inner} is nested in {outer}, so Vuong's statistic is not normal; "
                f"use lr_test({inner}, {outer}), or compare on held-out rows"
            )
    if (chance := gains.overlap()) > 0.05:
        raise ValueError(
            "a and b overlap: they differ by no more than two estimates of one model could "
            f"(p = {chance:.2g} in Vuong's variance test), so the data cannot tell them apart"
        )
    if not gains.variance > 0:
        raise ValueError("the variance of the gains is not positive, as it can be with few groups")
    charge = {None: 0.0, "aic": 1.0, "bic": math.log(gains.n) / 2}[correction]
    statistic, df = float((gains.total - charge * extra) / math.sqrt(gains.variance)), gains.df
    pvalue = upper_tail(statistic**2 * df / (df + 1), 1, df)
    return HypothesisTest(
        statistic,
        pvalue,
        None,
        "Vuong test",
        f"{math.sqrt(1 + 1 / df):.4g} × t({df:.4g}); positive favours the first",
    )


def _check_comparable(**fits: Fit) -> None:
    for name, fit in fits.items():
        if not isinstance(fit, Fit):
            raise TypeError(f"{name} must be a Fit; got {type(fit).__name__}")
        fit._evidence.degrees_of_freedom()
        if not fit.converged:
            raise ValueError(f"{name} did not converge, and the test holds only at a maximum")
    if len(fits) < 2:
        return
    first, second = fits.values()
    both = " and ".join(fits)
    sizes = {fit._record.n_rows + len(fit.dropped) for fit in (first, second)}
    if len(sizes) == 1 and not np.array_equal(first.dropped, second.dropped):
        raise ValueError(f"{both} dropped different rows; fit both to the rows that have all their columns")
    units = [fit._record.n_obs for fit in (first, second)]
    if first._evidence.outcomes() != second._evidence.outcomes() or not math.isclose(*units):
        raise ValueError(
            f"{both} were fitted to different y, or with different weights, so they do not compare"
        )
    if len({(gives_masses(fit.loss), family_of(fit.loss).has_atom) for fit in (first, second)}) > 1:
        raise ValueError(f"one of {both} gives probabilities and the other densities, which do not compare")


def _check_unpenalised(**fits: Fit) -> None:
    for name, fit in fits.items():
        if fit._record.ridge:
            raise ValueError(f"{name} has a ridge penalty, under which the statistic is not chi-squared")
