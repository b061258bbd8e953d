"""The result of a fit."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from gibbs._base.arrays import Array
from gibbs._base.labels import Labels
from gibbs._base.progress import Progress
from gibbs._base.storage import FORMAT, State, check_format, from_plain, public, to_plain
from gibbs._stats.fitting.formulas.origin import Origin
from gibbs._stats.fitting.objective.outcomes import outcome_of
from gibbs._stats.inputs import as_floats
from gibbs._stats.predictions import with_outputs
from gibbs._stats.result import optional

from . import prediction
from .anova import Anova, analyse, terms_of
from .covariance import Covariance
from .dependence import Groups
from .evidence import NOT_COMPUTED, Evidence
from .hypothesis import HypothesisTest, wald
from .intervals import bootstrap_intervals, parameter_errors, profile_intervals, wald_intervals
from .prediction import NewNoise, NewRows
from .prediction_interval import interval_end
from .record import Record
from .refit import refitted
from .residuals import residuals
from .summary import coefficients, short, summarise

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from pandas import DataFrame

    from gibbs._base.arrays import Seed, Values
    from gibbs._distribution.distribution import Distribution
    from gibbs._stats.diagnostics import Diagnosis
    from gibbs._stats.report import Report


# In multiplications. A pickle of a large fit leaves out errors that cost more, unless they are known.
_COSTLY_ERRORS = 3e10


def _field(name: str) -> Any:
    def get(fit: Fit) -> object:
        value = getattr(fit._record, name)
        return value.copy() if isinstance(value, np.ndarray | list) else value

    return property(get, doc=f"See ``{name}`` among the attributes of `Fit`.")


@public
class Fit:
    """A maximum-likelihood estimate, made by `fit`, `fit_model` or `fit_noise`.

    It refers to its data without copying it, and raises an error if a method needs the data and finds it
    changed. A pickle keeps the estimates and their covariances, and drops the data.

    Attributes
    ----------
    loss
        The loss, with the learned shapes.
    scale
        The scale or temperature: a number, one per output, or None if it varies by row.
    params
        Intercept and coefficients, output by output; then log scale; then the shapes.
    names
        The name of each of `params`.
    log_likelihood
        The weighted sum of log p at the estimate, without any penalty.
    n_obs
        The number of rows, or the sum of their frequency weights.
    converged
        Whether the optimality conditions hold. If not, the fit gave a warning.
    local
        True if the likelihood is not known to be concave, so a higher maximum may exist.

    Examples
    --------
    >>> x = np.arange(8.0)
    >>> fit = gibbs.fit(gibbs.SquaredError(), x, [1, 2, 5, 7, 8, 11, 13, 16])
    >>> fit.names
    ['intercept', 'x0', 'log_scale']
    >>> fit.params.round(3), fit.stderr("model").round(3)
    (array([ 0.417,  2.131, -0.309]), array([0.387, 0.092, 0.289]))
    """

    _record: Record
    _origin = Origin()
    # Makes the evidence of a large fit, whose record until then holds only the estimates.
    _find_evidence: Callable[[], Evidence]

    def __init__(self) -> None:
        raise TypeError("a Fit is made by gibbs.fit, gibbs.fit_model or gibbs.fit_noise")

    @classmethod
    def _of(cls, evidence: Evidence) -> Fit:
        fit = object.__new__(cls)
        fit._record, fit._evidence = evidence.record, evidence
        return fit

    @classmethod
    def _deferring(cls, record: Record, find_evidence: Callable[[], Evidence]) -> Fit:
        fit = object.__new__(cls)
        fit._record, fit._find_evidence = record, find_evidence
        return fit

    @functools.cached_property
    def _evidence(self) -> Evidence:
        evidence = self._find_evidence()
        self._record = evidence.record
        return evidence

    loss = _field("loss")
    scale = _field("scale")
    params = _field("params")
    names = _field("names")
    log_likelihood = _field("log_likelihood")
    n_obs = _field("n_obs")
    converged = _field("converged")
    local = _field("local")

    @property
    def at_boundary(self) -> tuple[str, ...]:
        """The learned shapes that ran to a boundary of their range. Their standard errors are NaN."""
        return tuple(self._record.at_boundary)

    @property
    def dropped(self) -> Array:
        """The positions of the rows that ``missing="drop"`` left out. Results by row do not have them."""
        return self._origin.dropped.copy()

    @property
    def classes(self) -> list[str | int | float] | None:
        """If a formula's left side is categorical, the levels that y = 0, 1, 2… stand for."""
        return self._origin.classes and list(self._origin.classes)

    @property
    def n_params(self) -> int:
        """The number of estimated parameters."""
        return len(self._record.params)

    @property
    def coef(self) -> Array:
        """Shape (p,), or (p, k) for k outputs or non-reference classes. After `fit_model` it is w."""
        return prediction.split_coefficients(self._record)[1]

    @property
    def intercept(self) -> Values:
        """A number, or one per column of `coef`; zero if none was fitted."""
        return prediction.split_coefficients(self._record)[0]

    @property
    def aic(self) -> float:
        """−2 log L + 2d. Under a ridge penalty, d is the effective number of parameters."""
        return self._evidence.criterion("aic")

    @property
    def bic(self) -> float:
        """−2 log L + d log n."""
        return self._evidence.criterion("bic")

    @property
    def tic(self) -> float:
        """−2 log L + 2 tr(H⁻¹J): AIC without the assumption that the noise is as modelled."""
        return self._evidence.criterion("tic")

    def predict(self, X_new: NewRows, *, offset: ArrayLike | None = None) -> Array:
        """The predictions f for new rows of X; after `fit_model`, those of a new ``model(w)``.

        After a formula, ``X_new`` is a frame. A fit that had an offset needs one here.
        """
        return prediction.predict(self._record, self._new_matrix(X_new, offset), offset)

    def given(
        self,
        X_new: NewRows,
        *,
        offset: ArrayLike | None = None,
        scale_X: ArrayLike | None = None,
        shape_X: Mapping[str, ArrayLike] | None = None,
        scale: ArrayLike | None = None,
        **shape: ArrayLike,
    ) -> Distribution:
        """The fitted distribution of y for new rows. It leaves out the uncertainty of the estimates.

        Parameters
        ----------
        X_new
            Rows of X or a formula's frame after `fit`, predictions after `fit_noise`, and a function of w
            after `fit_model`.
        offset, scale_X, shape_X
            Their values for the new rows, if the fit had them. A formula among them reads ``X_new``.
        scale, **shape
            The same for a fixed scale or shape that differed by row, such as ``trials``.

        Examples
        --------
        >>> fit = gibbs.fit_noise(gibbs.AbsoluteError(), [1.0, -3.0], 0.0)
        >>> fit.given([10.0]).log_prob([12.0]).round(4)
        array([-2.3863])
        """
        X_new, noise, rows = self._new_rows(X_new, offset, NewNoise(scale_X, shape_X, scale, shape))
        p = prediction.distribution(self._record, self._predictions(X_new, offset), noise)
        return with_outputs(p, self._record.labels, rows)

    def prediction_interval(
        self,
        X_new: NewRows,
        level: float = 0.95,
        *,
        offset: ArrayLike | None = None,
        scale_X: ArrayLike | None = None,
        shape_X: Mapping[str, ArrayLike] | None = None,
        scale: ArrayLike | None = None,
        **shape: ArrayLike,
    ) -> tuple[Array, Array]:
        """``(low, high)`` for a new y, counting the error of the estimates. Arguments are as in `given`.

        It trusts the fitted noise. For least squares it is the exact t interval.

        Examples
        --------
        >>> fit = gibbs.fit(gibbs.SquaredError(), np.arange(8.0), [1, 2, 5, 7, 8, 11, 13, 16])
        >>> np.round(fit.prediction_interval([8.0]), 2).ravel()
        array([15.61, 19.32])
        """
        _check_level(level)
        X_new, noise, rows = self._new_rows(X_new, offset, NewNoise(scale_X, shape_X, scale, shape))
        record, f = self._record, self._predictions(X_new, offset)
        with_outputs(prediction.distribution(record, f, noise), record.labels, rows)  # checks the labels
        plain = Covariance(self._evidence.model_covariance() * record.weight_unit)
        if record.source == "fit_noise":
            f, error = as_floats(f, "X_new"), np.zeros(())
        else:
            error = prediction.standard_errors(record, plain, X_new, about_cuts=True)
        given = functools.partial(prediction.distribution, noise=noise, joint=False)
        low, high = (interval_end(self._evidence, given, f, error, level, side) for side in (-1, 1))
        return low, high

    def cov(self, kind: str = "sandwich", groups: Groups = None, *, lags: int | None = None) -> Array:
        """The covariance of `params`, with NaN for a shape at a boundary or what the groups cannot estimate.

        Parameters
        ----------
        kind
            ``"sandwich"`` holds whatever the noise is, and is corrected for leverage. ``"HC0"``, ``"HC1"``
            and ``"HC3"`` are the classical ones. ``"model"`` holds only if the noise is as the loss assumes.
        groups
            A label per row: rows of one group may be dependent. ``(a, b)`` clusters in two ways.
        lags
            Rows up to this far apart may be dependent, with Newey and West's weights.
        """
        covariance, slopes = self._covariance(kind, groups, lags), self._record.slopes
        errors, found = self._errors(covariance), slopes @ covariance.matrix @ slopes.T
        found = (found + found.T) / 2 + 0 * errors + 0 * errors[:, None]
        np.fill_diagonal(found, errors**2)
        return found

    def stderr(self, kind: str = "sandwich", groups: Groups = None, *, lags: int | None = None) -> Array:
        """The standard error of each of `params`. The arguments are those of `cov`."""
        return self._errors(self._covariance(kind, groups, lags))

    def scores(self) -> Array:
        """The gradient of each row's log-probability by `params`, unweighted, in shape (n, d).

        A row of weight 0, and a shape at a boundary, give zeros.
        """
        solution = self._evidence.solution()
        return prediction.natural_scores(self._record, solution.problem, solution.theta)

    def prediction_stderr(
        self,
        X_new: NewRows,
        kind: str = "sandwich",
        groups: Groups = None,
        *,
        lags: int | None = None,
        offset: ArrayLike | None = None,
    ) -> Array:
        """The standard error of `predict`, from that of the coefficients alone. No offset changes it."""
        X_new, covariance = self._new_matrix(X_new, offset), self._covariance(kind, groups, lags)
        if offset is not None:
            prediction.predict(self._record, X_new, offset)  # checks it
        return prediction.standard_errors(self._record, covariance, X_new)

    def conf_int(
        self,
        level: float = 0.95,
        method: str = "wald",
        *,
        kind: str | None = None,
        groups: Groups = None,
        lags: int | None = None,
        which: Sequence[str | int] | None = None,
        n_resamples: int = 999,
        rng: Seed = None,
        progress: bool = False,
    ) -> Array:
        """A confidence interval for each of `params`, in shape (d, 2).

        Parameters
        ----------
        method
            ``"wald"`` is the estimate ± t standard errors. ``"profile"`` inverts the likelihood-ratio test:
            it follows a skewed likelihood and keeps within bounds, but trusts the model. ``"bootstrap"``
            gives percentiles of refits to ``n_resamples`` resamples of the rows, drawn with ``rng``.
        kind, lags
            For ``"wald"``, as in `cov`. By default the sandwich.
        groups
            Clusters the standard errors, or has the bootstrap resample whole groups.
        which
            The names or positions of the parameters wanted, if not all.

        Examples
        --------
        >>> fit = gibbs.fit_noise(gibbs.SquaredError(), [1.0, -3.0, 2.0, 0.5], 0.0)
        >>> np.exp(fit.conf_int(method="profile")).round(2)
        array([[1.52, 6.55]])
        """
        _check_level(level)
        wanted = self._places(which)
        if method == "wald":
            covariance, slopes = (
                self._covariance("sandwich" if kind is None else kind, groups, lags),
                self._record.slopes,
            )
            if which is not None:
                covariance.variances(slopes[wanted], what=repr(which))
            errors, dfs = self._errors(covariance)[wanted], covariance.parameter_dfs(slopes, wanted)
            return wald_intervals(self.params[wanted], errors, dfs, level)
        if method not in ("profile", "bootstrap"):
            raise ValueError(f'method must be "wald", "profile" or "bootstrap"; got {method!r}')
        if kind not in (None, "model" if method == "profile" else "sandwich"):
            raise ValueError(f'kind={kind!r} does not apply to method="{method}"')
        self._evidence.solution()
        self._evidence.degrees_of_freedom()
        dependence = self._evidence.dependence(groups, lags)
        with Progress(method, progress) as report:
            if method == "bootstrap":
                return bootstrap_intervals(self._evidence, level, dependence, n_resamples, rng, report)[
                    wanted
                ]
            if dependence or self._record.ridge:
                raise ValueError(
                    'a profile allows neither groups, lags nor a ridge penalty; use method="bootstrap"'
                )
            return profile_intervals(self._evidence, wanted, level, report)

    def wald_test(
        self,
        R: ArrayLike,
        q: ArrayLike = 0,
        kind: str = "sandwich",
        groups: Groups = None,
        *,
        lags: int | None = None,
    ) -> HypothesisTest:
        """Test that ``R @ params = q``.

        ``R`` has a row per restriction and a column for each of `params`, or for the coefficients alone. It
        may also be the names of some parameters or terms. The other arguments are as in `cov`.

        Examples
        --------
        >>> fit = gibbs.fit(gibbs.SquaredError(), np.arange(8.0), [1, 2, 5, 7, 8, 11, 13, 16])
        >>> round(fit.wald_test("x0", 2.0, kind="model").pvalue, 2)
        0.21
        """
        if isinstance(R, str) or (isinstance(R, list | tuple) and R and isinstance(R[0], str)):
            R = np.eye(self.n_params)[self._places(R)]
        return wald(self._record, self._covariance(kind, groups, lags), R, q)

    def summary(
        self, kind: str = "sandwich", groups: Groups = None, level: float = 0.95, *, lags: int | None = None
    ) -> Report:
        """A table of the estimates with their errors, tests and intervals, for the terminal or a notebook."""
        _check_level(level)
        dependence = self._evidence.dependence(groups, lags, kind)
        return summarise(self._evidence, self._origin, kind, dependence, level)

    def to_frame(
        self, kind: str = "sandwich", groups: Groups = None, level: float = 0.95, *, lags: int | None = None
    ) -> DataFrame:
        """The table of `summary` as a pandas DataFrame, with a row for each of `names`.

        Its columns are estimate, stderr, statistic, df, pvalue, low and high.
        """
        _check_level(level)
        pandas, covariance = optional("pandas", "to_frame()"), self._covariance(kind, groups, lags)
        return pandas.DataFrame(coefficients(self._record, covariance, level), index=self.names)

    def anova(self, kind: str = "sandwich", groups: Groups = None, *, lags: int | None = None) -> Anova:
        """Wald's test of each term as a whole, in f, the scale and the shapes. The arguments are as in `cov`.

        A term is tested beside all those that do not contain it (type II), so no test depends on the terms'
        order or on a reference level. Without a formula, each column is a term.

        Examples
        --------
        >>> plots = {"yield": [4, 6, 9, 11, 6, 8], "soil": ["clay", "clay", "loam", "loam", "sand", "sand"]}
        >>> test = gibbs.fit(gibbs.SquaredError(), "yield ~ soil", data=plots).anova("model")["soil"]
        >>> test.df, round(test.pvalue, 3)
        (2, 0.084)
        """
        dependence = self._evidence.dependence(groups, lags, kind)
        name = "HC0" if kind == "sandwich" and self._evidence.is_uncorrected else kind
        covariance = self._evidence.covariance(kind, dependence)
        return analyse(self._evidence, self._origin.codings, covariance, f"{name}{dependence}")

    def residuals(self, kind: str = "response", *, rng: Seed = None) -> Array:
        """One for each y of the fit, unweighted, and NaN for a row of weight 0.

        Parameters
        ----------
        kind
            ``"response"`` is y less its mean, or less f if the loss is a function of y − f on the whole line.
            ``"pearson"`` is y less its mean, over its standard deviation. For classes both have a column for
            each. ``"quantile"`` is the normal score of ``cdf(y)``: standard normal if the model is right.
        rng
            Draws the quantile residual of a discrete or censored y from its range.
        """
        return residuals(self._evidence, kind, rng)

    def diagnose(
        self, *, by: ArrayLike | None = None, n_resamples: int = 199, rng: Seed = None, progress: bool = False
    ) -> Diagnosis:
        """`gibbs.diagnose` on the training rows, with a parametric bootstrap to allow for the estimation.

        No p-value is below 1 / (``n_resamples`` + 1), and weights must be frequencies. Resamples with no
        maximum are left out; if fewer than 20 or than a quarter remain, it raises `NoMaximumError`.
        """
        from gibbs._stats.diagnostics import check_by, diagnose_estimated  # slow to load

        problem = self._evidence.solution().problem
        if problem.sampling:
            raise ValueError("diagnose needs weights that count whole rows, but these are sampling weights")
        by = self._evidence.options.on_kept_rows("by", by)
        check_by(self._evidence.options.row_order, by)
        block, p = problem.memory.block, prediction.on_training_rows(self._record, problem)
        refit = functools.partial(refitted, self._evidence)
        return diagnose_estimated(
            p,
            outcome_of(block),
            refit,
            weights=block.weights,
            by=by,
            n_resamples=n_resamples,
            rng=rng,
            progress=progress,
        )

    def _new_matrix(self, X_new: NewRows, offset: ArrayLike | None) -> NewRows:
        rows = Labels() if offset is None else Labels().check(X_new=X_new, offset=offset)
        return self._origin.coded({"X": X_new}, rows)[0]["X"]

    def _new_rows(
        self, X_new: NewRows, offset: ArrayLike | None, noise: NewNoise
    ) -> tuple[NewRows, NewNoise, Labels]:
        """With the formulas applied to their frames, and the labels that all of them share."""
        shape_X = {} if noise.shape_X is None else noise.shape_X
        if not isinstance(shape_X, Mapping):
            raise TypeError(
                f"shape_X must be a dict from shapes' names to columns; got {type(shape_X).__name__}"
            )
        given = {"scale_X": noise.scale_X} | {f"{name}_X": matrix for name, matrix in shape_X.items()}
        rows = Labels().check(X_new=X_new, offset=offset, **given).meet("scale", noise.scale)
        found, rows = self._origin.coded(dict.fromkeys(self._origin.codings) | given | {"X": X_new}, rows)
        rows.check(**{name: noise.shape.get(name) for name in self._record.by_row})
        X_new, scale_X = found.pop("X"), found.pop("scale_X")
        shape_X = {name.removesuffix("_X"): matrix for name, matrix in found.items() if matrix is not None}
        return X_new, NewNoise(scale_X, shape_X, noise.scale, noise.shape), rows

    def _predictions(self, X_new: NewRows, offset: ArrayLike | None) -> Array:
        if self._record.source == "fit_noise" and offset is None:
            return cast("Array", X_new)
        return prediction.predict(self._record, X_new, offset)

    def _covariance(self, kind: str, groups: Groups, lags: int | None) -> Covariance:
        return self._evidence.covariance(kind, self._evidence.dependence(groups, lags, kind))

    def _errors(self, covariance: Covariance) -> Array:
        record = self._record
        errors = parameter_errors(record, covariance)
        if np.isnan(errors[: record.n_coefficients or None]).all():
            covariance.variances(record.slopes, what="any coefficient")
        return errors

    def _places(self, which: Sequence[str | int] | int | None) -> list[int]:
        names = self._record.names
        if which is None:
            return list(range(len(names)))
        places = []
        keys: Sequence[str | int] = [which] if isinstance(which, str | int) else which
        for key in keys:
            if isinstance(key, int | np.integer) and -len(names) <= int(key) < len(names):
                places.append(int(key) % len(names))
            elif names.count(str(key)) == 1:
                places.append(names.index(str(key)))
            elif key not in names and (term := terms_of(self._record, self._origin.codings).get(str(key))):
                places += term.own
            else:
                raise ValueError(f"{key!r} does not pick out one parameter; the names are {names}")
        return places

    def __repr__(self) -> str:
        facts = [
            f"{self.n_params} parameter{'s' * (self.n_params != 1)}",
            f"log-likelihood {self.log_likelihood:.6g}",
        ]
        facts += [f"{name} at its boundary" for name in self.at_boundary]
        if count := len(self._origin.dropped):
            facts.append(f"{count} row{'s' * (count > 1)} dropped")
        if not self.converged:
            facts.append("not converged")
        return f"<Fit of {short(self._record)}: {', '.join(facts)}>"

    def __getstate__(self) -> State:
        cost = (self._record.n_rows + 10 * self.n_params) * self.n_params**2
        is_at_hand = "_evidence" in vars(self) or cost < _COSTLY_ERRORS
        results = to_plain(self._evidence.portable() if is_at_hand else NOT_COMPUTED)
        state = {"format": FORMAT, "estimates": self._record.state(), "results": results}
        return state | {"origin": self._origin.state()}

    def __setstate__(self, state: State) -> None:
        check_format(state.get("format"), "Fit")
        self._record = Record.from_state(state["estimates"])
        self._origin = Origin.from_state(state["origin"]) if "origin" in state else Origin()
        self._evidence = Evidence(self._record)
        self._evidence.known = from_plain(state["results"])

    def __copy__(self) -> Fit:
        return self

    def __deepcopy__(self, memo: dict[int, object]) -> Fit:
        return self


def _check_level(level: float) -> None:
    if not isinstance(level, numbers.Real) or not 0 < float(level) < 1:
        raise ValueError(f"level must be between 0 and 1; got {level!r}")
