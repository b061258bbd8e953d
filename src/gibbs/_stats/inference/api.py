"""The likelihood-ratio, score and Vuong tests."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.linalg
import scipy.special

from gibbs._model.loss import family_of
from gibbs._stats.fitting import Fit
from gibbs._stats.fitting.arguments.inputs import as_matrix, labels_of
from gibbs._stats.fitting.arguments.prepare import is_translation_invariant, prepare
from gibbs._stats.fitting.objective.problem import Problem
from gibbs._stats.fitting.objective.rows import Array
from gibbs._stats.fitting.results import information
from gibbs._stats.fitting.results.evidence import check_kind
from gibbs._stats.fitting.results.hypothesis import HypothesisTest, quadratic_test
from gibbs._stats.inputs import gives_masses

from . import nesting
from .weighted_chi_squared import weighted_tail

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def lr_test(small: Fit, big: Fit, kind: str = "sandwich", groups: ArrayLike | None = None) -> HypothesisTest:
    """Test a fit against a larger one that contains it, by twice the gain in log-likelihood.

    Parameters
    ----------
    small, big
        Fits to the same y. ``big`` adds columns, a model of the scale, or learned shapes.
    kind
        With ``"model"`` the statistic is taken to be χ², which needs the noise to be as assumed. With
        ``"sandwich"`` it is a weighted sum of χ², which does not.
    groups
        A label per row. Rows of one group may be dependent.

    Examples
    --------
    >>> x, y = np.arange(8.0), [1, 2, 5, 7, 8, 11, 13, 16]
    >>> line = gibbs.fit(gibbs.SquaredError(), x, y)
    >>> parabola = gibbs.fit(gibbs.SquaredError(), np.column_stack([x, x**2]), y)
    >>> round(gibbs.lr_test(line, parabola, kind="model").statistic, 2)
    3.25
    """
    check_kind(kind, groups)
    _check_comparable(small=small, big=big)
    _check_unpenalised(small=small, big=big)
    df = big.n_params - small.n_params
    if df < 1:
        nesting.refuse(f"it has {small.n_params} parameters, and big has {big.n_params}")
    shapes = nesting.restricted_shapes(small, big)
    for fit in (small, big):
        fit._evidence.require_regular()
    weights = np.ones(df)
    if kind == "sandwich" or (small._evidence.has_rows and big._evidence.has_rows):
        rows = nesting.restrictions(small._evidence.solution(), big._evidence.solution(), shapes)
        if kind == "sandwich" and len(rows):
            small._evidence.options.row_order.check(groups=groups)
            robust, plain = (
                rows @ m @ rows.T for m in (big._evidence.covariance(kind, groups), big._evidence.bread())
            )
            size = np.outer(plain.diagonal(), plain.diagonal()) ** 0.5
            weights[: len(rows)] = scipy.linalg.eigvalsh(robust / size, plain / size)
    statistic = 2 * (big.log_likelihood - small.log_likelihood)
    rounding = 1e-6 + 1e-12 * abs(big.log_likelihood)
    if statistic < -(1e-3 if any(shapes.values()) else 0) - rounding:
        nesting.refuse(
            f"its log-likelihood is higher by {-statistic / 2:.3g} (or big is at a poor local maximum)"
        )
    statistic = statistic if statistic > rounding or not any(shapes.values()) else 0.0
    statistic = max(statistic, 0.0)
    pvalue = weighted_tail(statistic, weights)
    reference = f"chi-squared({df})" if (weights == 1).all() else f"a weighted sum of {df} chi-squared(1)"
    if any(shapes.values()):
        # Under the null, half of all estimates end on the boundary and gain nothing.
        pvalue = (pvalue + weighted_tail(statistic, weights[:-1])) / 2
        reference += ", mixed equally with one term fewer, as the null is on a boundary"
    return HypothesisTest(statistic, pvalue, df, "Likelihood-ratio test", reference)


def score_test(
    small: Fit, big_X: ArrayLike, kind: str = "sandwich", groups: ArrayLike | None = None
) -> HypothesisTest:
    """Test whether more columns would improve a linear fit, without fitting them.

    Parameters
    ----------
    small
        A result of `fit`.
    big_X
        Its columns together with the new ones, for the same rows.
    kind, groups
        As in `Fit.cov`.

    Examples
    --------
    >>> x, y = np.arange(8.0), [1, 2, 5, 7, 8, 11, 13, 16]
    >>> line = gibbs.fit(gibbs.SquaredError(), x, y)
    >>> round(gibbs.score_test(line, np.column_stack([x, x**2]), kind="model").statistic, 2)
    2.67
    """
    check_kind(kind, groups)
    _check_comparable(small=small)
    _check_unpenalised(small=small)
    if small._record.design is None:
        raise ValueError("score_test needs a linear model from gibbs.fit; fit both models and use lr_test")
    small._evidence.require_regular()
    problem, theta, directions = _enlarged(small, big_X)
    model = problem.model
    noise = np.eye(model.size)[model.mean.size :, information.free_parameters(model)[model.mean.size :]]
    old = scipy.linalg.block_diag(directions, noise)
    new = np.pad(nesting.complement(directions), ((0, len(noise)), (0, 0)))
    slope = _score_slope(problem, theta, kind)
    inverse = information.invert(old.T @ slope @ old, np.arange(old.shape[1]))
    if inverse is None:
        raise ValueError("the information matrix is singular at small's estimate; fit big_X and use lr_test")
    # The new columns' scores, less the part that refitting the old parameters would absorb.
    efficient = new.T - new.T @ slope @ old @ inverse @ old.T
    if kind == "sandwich":
        slope = information.score_products(
            problem, theta, None if groups is None else small._evidence.group_codes(groups)
        )
    return quadratic_test(
        "Score test", efficient @ problem.evaluate(theta, 1).gradient, efficient @ slope @ efficient.T
    )


def _enlarged(small: Fit, big_X: Any) -> tuple[Problem, Array, Array]:
    """The problem with more columns, small's estimate in it, and the directions in which small can move."""
    solution, options = small._evidence.solution(), small._evidence.options
    options.row_order.check(big_X=big_X)
    X, rows, inner = as_matrix("big_X", big_X), solution.problem.memory, solution.problem.model.mean
    if len(X) != rows.n_rows:
        raise ValueError(f"big_X has {len(X)} rows, but small was fitted to {rows.n_rows}")
    options = dataclasses.replace(options, lenient=False, labels={"X": labels_of(big_X)})
    try:
        problem = prepare(options, rows.replace(X=X))[0]
    except ValueError as error:
        raise ValueError(f"with big_X as X, {error}") from None
    outer = problem.model.mean
    problem = dataclasses.replace(problem, model=dataclasses.replace(solution.problem.model, mean=outer))
    found, left_over = nesting.regress(
        problem,
        nesting.columns_of(solution, inner.design, "X"),
        lambda block: outer.design.dense(block.X, len(block)),
    )
    if left_over > nesting.SPANNED or outer.size <= inner.size:
        raise ValueError("big_X must hold the columns that small was fitted to, and at least one more")
    directions = np.kron(np.eye(len(outer.outputs)), found)
    theta = np.concatenate([directions @ solution.theta[: inner.size], solution.theta[inner.size :]])
    return problem, theta, directions


def _score_slope(problem: Problem, theta: Array, kind: str) -> Array:
    loss, first = problem.model.loss, problem.model.mean.size
    if kind == "model" and family_of(loss).predicts_number:
        # Away from its maximum, the larger model's observed information need not be positive.
        return information.expected_information(problem, theta)
    if kinks := information.sharp_kinks(problem, theta):
        slope = information.differenced_information(problem, theta, kinks)
        if slope is None:
            raise ValueError('too few rows lie near the kink to estimate the density there; use kind="model"')
        return slope
    slope = problem.evaluate(theta, 2).information
    if family_of(loss).is_quadratic and is_translation_invariant(loss):
        # This block is a multiple of the score itself, so its mean is zero under the null.
        slope[:first, first:] = slope[first:, :first] = 0
    return slope


def vuong_test(
    a: Fit, b: Fit, *, correction: str | None = None, groups: ArrayLike | None = None
) -> HypothesisTest:
    """Test whether two models that are not nested are equally far from the truth, in KL divergence.

    The statistic is standard normal if they are, and positive if ``a`` is nearer. The p-value is two-sided.
    Fits that can be seen to be nested are refused: use `lr_test` for those.

    Parameters
    ----------
    correction
        ``"aic"`` or ``"bic"`` charges each model for its parameters as that criterion does.
    groups
        A label per row. Rows of one group may be dependent.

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
    first, second = (fit._evidence.solution() for fit in (a, b))
    problem = first.problem
    gains = np.subtract(
        *(
            s.problem.memory.gather(functools.partial(s.problem.model.log_probs, s.theta))
            for s in (first, second)
        )
    )
    weights = np.ones(len(gains)) if problem.memory.block.weights is None else problem.memory.block.weights
    total = weights @ gains
    deviations = gains - total / problem.total
    if weights @ deviations**2 <= 1e-14 * problem.total:
        raise ValueError("a and b give every row the same probability, so there is nothing to test")
    for (inner, small), (outer, big) in itertools.permutations({"a": a, "b": b}.items()):
        if nesting.is_nested(small, big):
            raise ValueError(
                f"{inner} is nested in {outer}, so Vuong's statistic is not normal; "
                f"use lr_test({inner}, {outer}), or compare on held-out rows"
            )
    if groups is None:
        variance = weights @ deviations**2
    else:
        b._evidence.options.row_order.check(groups=groups)
        variance = np.sum(np.bincount(a._evidence.group_codes(groups), weights * deviations) ** 2)
    charge = {None: 0.0, "aic": 1.0, "bic": math.log(problem.total) / 2}[correction]
    statistic = float((total - charge * extra) / math.sqrt(variance))
    pvalue = float(2 * scipy.special.ndtr(-abs(statistic)))
    return HypothesisTest(
        statistic, pvalue, None, "Vuong test", "standard normal; positive favours the first"
    )


def _check_comparable(**fits: Any) -> None:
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
    if first._evidence.outcomes() != second._evidence.outcomes():
        raise ValueError(
            f"{both} were fitted to different y, or with different weights, so they do not compare"
        )
    if gives_masses(first.loss) != gives_masses(second.loss):
        raise ValueError(f"one of {both} gives probabilities and the other densities, which do not compare")


def _check_unpenalised(**fits: Fit) -> None:
    for name, fit in fits.items():
        if fit._record.ridge:
            raise ValueError(f"{name} has a ridge penalty, under which the statistic is not chi-squared")
