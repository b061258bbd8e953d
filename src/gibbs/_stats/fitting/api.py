"""The three ways to fit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from numpy.typing import ArrayLike

from gibbs._distribution.distribution import Loss
from gibbs._model.censored import Outcome

from .arguments.options import Options
from .estimation import estimate_arrays, estimate_nonlinear
from .formulas.reading import numbering_rows, read
from .objective.nonlinear import Function
from .results.fit import Fit


def fit(
    loss: Loss,
    X: ArrayLike | str,
    y: Outcome | None = None,
    *,
    data: object = None,
    offset: ArrayLike | None = None,
    scale: ArrayLike | None = None,
    scale_X: ArrayLike | str | None = None,
    shape_X: Mapping[str, ArrayLike | str] | None = None,
    learn: Sequence[str] | None = None,
    weights: ArrayLike | None = None,
    weight_kind: str | None = None,
    missing: str = "raise",
    intercept: bool = True,
    ridge: float = 0.0,
    progress: bool = False,
) -> Fit:
    """Fit the linear model f = offset + intercept + X @ coef by maximum likelihood, together with its noise.

    Parameters
    ----------
    loss
        Any loss. Its shapes are where the search starts, or their fixed values, which may differ by row.
    X
        Shape (n, p), or (n,) for one column. A data frame's column names reach ``names`` and ``summary()``.
        Or a formula, as ``"y ~ a * b"``. One with no left side takes ``y``.
    y
        Shape (n,), or (n, k) for k outputs. For `CrossEntropy`, labels 0, 1, 2… or class probabilities; the
        first class is the reference, with logit 0. Amounts and counts may be `Censored`.
    data
        The columns that formulas read: a pandas, Polars or Arrow frame, or a dict.
    offset
        A known part of f, such as the log of an exposure: one per row, or one per row and output.
    scale
        Fixes the scale: a number, one per output or one per row. By default it is learned, output by output.
    scale_X
        Columns or a formula of a linear model for log scale, which always has an intercept.
    shape_X
        The same for shapes, by name. Each is on its link: the log, or the logit between two bounds.
    learn
        The names of the shapes to learn, besides those in ``shape_X``. By default ``concentration``,
        ``dispersion``, ``precision``, ``theta``, ``cuts`` and ``zero``. For `Mahalanobis`, ``["chol"]``
        learns the covariance.
    weights
        One for each row. A weight of 0 drops it.
    weight_kind
        Under ``"frequency"`` a weight of 2 is a repeated row. Under ``"sampling"`` no error or test depends
        on the weights' unit. By default whole numbers are frequencies, and any others are sampling weights.
    missing
        ``"raise"`` refuses a missing value. ``"drop"`` leaves its row out of every argument.
    intercept
        Whether f has one. Beside `Ordinal`'s cuts it never does.
    ridge
        Takes ``ridge / 2 * sum(coef**2)`` from the summed log-likelihood.
    progress
        Show each step on standard error.

    Raises
    ------
    NoMaximumError
        If outcomes are separated, or the scale runs to 0 or to infinity.
    ValueError
        For a NaN or an infinity, a y outside the support, collinear columns or too few rows.

    Examples
    --------
    >>> x = np.arange(9.0)
    >>> y = 1 + 2 * x + [0, 0.5, 0, -0.5, 0, 0.5, 90, -0.5, 0]
    >>> line = gibbs.fit(gibbs.AbsoluteError(), x, y)
    >>> round(line.intercept, 9), line.coef.round(9)
    (1.0, array([2.]))
    >>> plots = {"yield": [4, 6, 9, 11], "soil": ["clay", "clay", "loam", "loam"]}
    >>> gibbs.fit(gibbs.SquaredError(), "yield ~ soil", data=plots).predict({"soil": ["loam"]}).round(9)
    array([10.])
    """
    options = Options(loss, scale, learn, weight_kind, progress, intercept, ridge)
    arguments = {"X": X, "y": y, "offset": offset, "scale_X": scale_X, "weights": weights}
    if shape_X is not None:
        options = options.modelling(shape_X)
        arguments |= {f"{name}_X": matrix for name, matrix in shape_X.items()}
    options, arguments, origin = read(options, arguments, data, missing, intercept)
    with numbering_rows(options):
        result = estimate_arrays(options, None, **arguments)
    result._origin = origin
    return result


def fit_model(
    loss: Loss,
    model: Function,
    w0: ArrayLike,
    y: Outcome,
    *,
    jac: Function | None = None,
    scale: ArrayLike | None = None,
    learn: Sequence[str] | None = None,
    weights: ArrayLike | None = None,
    weight_kind: str | None = None,
    progress: bool = False,
) -> Fit:
    """Fit a curve or a small network f = model(w) by maximum likelihood, together with its noise.

    The result is a local maximum, and ``coef`` is the best w. The other arguments are those of `fit`.

    Parameters
    ----------
    model
        A differentiable function from a vector w to predictions of y's shape, or to logits of shape (n, K).
    w0
        Where the search starts.
    jac
        A function from w to the derivatives of the predictions, on a last axis. By default, differences.

    Examples
    --------
    >>> t = np.arange(8.0)
    >>> y = [10.1, 6.0, 3.7, 2.3, 1.3, 0.8, 0.5, 0.3]
    >>> decay = gibbs.fit_model(gibbs.SquaredError(), lambda w: w[0] * np.exp(-w[1] * t), [1, 1], y)
    >>> decay.coef.round(1)
    array([10.1,  0.5])
    """
    options = Options(loss, scale, learn, weight_kind, progress)
    return estimate_nonlinear(options, model, jac, w0, y=y, weights=weights)


def fit_noise(
    loss: Loss,
    y: Outcome,
    f: ArrayLike,
    *,
    scale: ArrayLike | None = None,
    scale_X: ArrayLike | None = None,
    shape_X: Mapping[str, ArrayLike] | None = None,
    learn: Sequence[str] | None = None,
    weights: ArrayLike | None = None,
    weight_kind: str | None = None,
    progress: bool = False,
) -> Fit:
    """Fit the scale and shapes of a loss to any model's predictions ``f``, or a temperature to its logits.

    Use rows that the model was not trained on, as its errors on those are too small. The other arguments are
    those of `fit`.

    Examples
    --------
    >>> noise = gibbs.fit_noise(gibbs.Pinball(), [1.0, 2.0, 6.0, -1.0], 0.0, learn=["tau"])
    >>> round(noise.loss.tau, 6), round(noise.scale, 6)
    (0.25, 0.75)
    """
    options = Options(loss, scale, learn, weight_kind, progress)
    return estimate_arrays(options, shape_X, y=y, f=f, scale_X=scale_X, weights=weights)
