"""The result of a fit."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.special

from gibbs._base.progress import Progress
from gibbs._base.storage import FORMAT, check_format, from_plain, public, to_plain
from gibbs._stats.fitting.objective.rows import Array
from gibbs._stats.inputs import check_same_index, columns_by_name

from . import prediction
from .evidence import Evidence, check_kind
from .hypothesis import HypothesisTest, wald
from .intervals import bootstrap_intervals, profile_intervals
from .record import Record
from .refit import refitted
from .summary import summarise

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from gibbs._distribution.distribution import Distribution
    from gibbs._stats.diagnostics import Diagnosis
    from gibbs._stats.report import Report


def _field(name: str) -> Any:
    def get(fit: Fit) -> Any:
        value = getattr(fit._record, name)
        return value.copy() if isinstance(value, np.ndarray | list) else value

    return property(get, doc=f"See ``{name}`` among the attributes of `Fit`.")


@public
class Fit:
    """A maximum-likelihood estimate, made by `fit`, `fit_model` or `fit_noise`.

    It refers to its data without copying it, and raises an error if a method needs the data and finds it
    changed. A pickle keeps the estimates and both covariances, and drops the data.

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
        The number of rows, or the sum of their weights.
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
    (array([ 0.417,  2.131, -0.309]), array([0.335, 0.08 , 0.25 ]))
    """

    _record: Record
    _evidence: Evidence

    def __init__(self) -> None:
        raise TypeError("a Fit is made by gibbs.fit, gibbs.fit_model or gibbs.fit_noise")

    @classmethod
    def _of(cls, record: Record, evidence: Evidence) -> Fit:
        fit = object.__new__(cls)
        fit._record, fit._evidence = record, evidence
        return fit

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
    def n_params(self) -> int:
        """The number of estimated parameters."""
        return len(self._record.params)

    @property
    def coef(self) -> Array:
        """Shape (p,), or (p, k) for k outputs or non-reference classes. After `fit_model` it is w."""
        return prediction.split_coefficients(self._record)[1]

    @property
    def intercept(self) -> Any:
        """A number, or one per column of `coef`; zero if none was fitted."""
        return prediction.split_coefficients(self._record)[0]

    @property
    def aic(self) -> float:
        """−2 log L + 2d. Under a ridge penalty, d is the effective number of parameters."""
        return -2 * self.log_likelihood + 2 * self._evidence.degrees_of_freedom()

    @property
    def bic(self) -> float:
        """−2 log L + d log n."""
        return -2 * self.log_likelihood + math.log(self.n_obs) * self._evidence.degrees_of_freedom()

    @property
    def tic(self) -> float:
        """−2 log L + 2 tr(H⁻¹J): AIC without the assumption that the noise is as modelled."""
        optimism = np.sum(self._evidence.bread() * self._evidence.meat()) + len(self.at_boundary)
        return float(-2 * self.log_likelihood + 2 * optimism)

    def predict(self, X_new: Any) -> Array:
        """The predictions f for new rows of X; after `fit_model`, those of a new ``model(w)``."""
        return prediction.predict(self._record, X_new)

    def given(
        self, X_new: Any, *, scale_X: ArrayLike | None = None, scale: ArrayLike | None = None
    ) -> Distribution:
        """The fitted distribution of y for new rows. It leaves out the uncertainty of the estimates.

        Parameters
        ----------
        X_new
            Rows of X after `fit`, predictions after `fit_noise`, and a function of w after `fit_model`.
        scale_X, scale
            Their values for the new rows, if the fit had ``scale_X`` or a fixed scale for each row.

        Examples
        --------
        >>> fit = gibbs.fit_noise(gibbs.AbsoluteError(), [1.0, -3.0], 0.0)
        >>> fit.given([10.0]).log_prob([12.0]).round(4)
        array([-2.3863])
        """
        check_same_index(X_new=X_new, scale_X=scale_X, scale=scale)
        f = prediction.predict(self._record, X_new) if self._record.source != "fit_noise" else X_new
        return prediction.distribution(self._record, f, scale_X, scale)

    def cov(self, kind: str = "sandwich", groups: ArrayLike | None = None) -> Array:
        """The covariance of `params`, with no small-sample correction.

        Parameters
        ----------
        kind
            ``"sandwich"`` holds whatever the noise is; ``"model"`` only if it is as the loss assumes.
        groups
            A label per row. Rows of one group may be dependent.
        """
        slopes = self._record.slopes
        found = slopes @ self._evidence.covariance(kind, groups) @ slopes.T
        found = (found + found.T) / 2
        unknown = self._boundary_places()
        found[unknown] = found[:, unknown] = np.nan
        return found

    def stderr(self, kind: str = "sandwich", groups: ArrayLike | None = None) -> Array:
        """The standard error of each of `params`. The arguments are those of `cov`."""
        return np.sqrt(np.maximum(self.cov(kind, groups).diagonal(), 0))

    def scores(self) -> Array:
        """The gradient of each row's log-probability by `params`, unweighted, in shape (n, d).

        A row of weight 0, and a shape at a boundary, give zeros.
        """
        solution = self._evidence.solution()
        return prediction.natural_scores(self._record, solution.problem, solution.theta)

    def prediction_stderr(self, X_new: Any, kind: str = "sandwich", groups: ArrayLike | None = None) -> Array:
        """The standard error of `predict`, from the uncertainty of the coefficients alone."""
        return prediction.standard_errors(self._record, self._evidence.covariance(kind, groups), X_new)

    def conf_int(
        self,
        level: float = 0.95,
        method: str = "wald",
        *,
        kind: str | None = None,
        groups: ArrayLike | None = None,
        which: Sequence[str | int] | None = None,
        n_resamples: int = 999,
        rng: Any = None,
        progress: bool = False,
    ) -> Array:
        """A confidence interval for each of `params`, in shape (d, 2).

        Parameters
        ----------
        method
            ``"wald"`` is the estimate ± z standard errors. ``"profile"`` inverts the likelihood-ratio test:
            it follows a skewed likelihood and keeps within bounds, but trusts the model. ``"bootstrap"``
            gives percentiles of refits to ``n_resamples`` resamples of the rows, drawn with ``rng``.
        kind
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
        z, wanted = _critical_value(level), self._places(which)
        if method == "wald":
            errors = self.stderr("sandwich" if kind is None else kind, groups)
            return (self.params[:, None] + z * errors[:, None] * [-1, 1])[wanted]
        if method not in ("profile", "bootstrap"):
            raise ValueError(f'method must be "wald", "profile" or "bootstrap"; got {method!r}')
        if kind not in (None, "model" if method == "profile" else "sandwich"):
            raise ValueError(f'kind={kind!r} does not apply to method="{method}"')
        solution = self._evidence.solution()
        self._evidence.degrees_of_freedom()
        with Progress(method, progress) as report:
            if method == "profile":
                if groups is not None or self._record.ridge:
                    raise ValueError(
                        'a profile allows neither groups nor a ridge penalty; use method="bootstrap"'
                    )
                return profile_intervals(
                    solution, self._record, self._evidence.model_covariance(), wanted, z, report
                )
            return bootstrap_intervals(self._evidence, level, groups, n_resamples, rng, report)[wanted]

    def wald_test(
        self, R: Any, q: ArrayLike = 0, kind: str = "sandwich", groups: ArrayLike | None = None
    ) -> HypothesisTest:
        """Test that ``R @ params = q``.

        ``R`` has a row per restriction and a column for each of `params`, or for the coefficients alone. It
        may also be the names of some parameters. ``kind`` and ``groups`` are as in `cov`.

        Examples
        --------
        >>> fit = gibbs.fit(gibbs.SquaredError(), np.arange(8.0), [1, 2, 5, 7, 8, 11, 13, 16])
        >>> round(fit.wald_test("x0", 2.0, kind="model").pvalue, 2)
        0.1
        """
        named = isinstance(R, str) or (isinstance(R, list | tuple) and bool(R) and isinstance(R[0], str))
        matrix = np.eye(self.n_params)[self._places(R)] if named else R
        return wald(self._record, self._evidence.covariance(kind, groups), matrix, q, self._boundary_places())

    def summary(self, kind: str = "sandwich", groups: ArrayLike | None = None, level: float = 0.95) -> Report:
        """A table of the estimates with their errors, tests and intervals, for the terminal or a notebook."""
        check_kind(kind, groups)
        _critical_value(level)
        return summarise(self, kind, groups, level)

    def diagnose(
        self, *, by: ArrayLike | None = None, n_resamples: int = 199, rng: Any = None, progress: bool = False
    ) -> Diagnosis:
        """`gibbs.diagnose` on the training rows, with a parametric bootstrap to allow for the estimation."""
        from gibbs._stats.diagnostics import diagnose_estimated  # slow to load, and most fits never need it

        problem = self._evidence.solution().problem
        self._evidence.options.row_order.check(**columns_by_name(by))
        block, p = problem.memory.block, prediction.on_training_rows(self._record, problem)
        refit = functools.partial(refitted, self._record, self._evidence)
        return diagnose_estimated(
            p,
            block.y,
            refit,
            weights=block.weights,
            by=by,
            n_resamples=n_resamples,
            rng=rng,
            progress=progress,
        )

    def _detached(self) -> Fit:
        fit = object.__new__(Fit)
        fit.__setstate__(self.__getstate__())
        return fit

    def _places(self, which: Any) -> list[int]:
        names = self._record.names
        if which is None:
            return list(range(len(names)))
        places = []
        keys: Any = [which] if isinstance(which, str | int) else which
        for key in keys:
            if isinstance(key, numbers.Integral) and -len(names) <= int(key) < len(names):
                places.append(int(key) % len(names))
            elif names.count(key) == 1:
                places.append(names.index(key))
            else:
                raise ValueError(f"{key!r} does not pick out one parameter; the names are {names}")
        return places

    def _boundary_places(self) -> list[int]:
        names = self._record.names
        return [len(names) - 1 - names[::-1].index(name) for name in self.at_boundary]

    def __repr__(self) -> str:
        facts = [f"{self.n_params} parameters", f"log-likelihood {self.log_likelihood:.6g}"]
        facts += [f"{name} at its boundary" for name in self.at_boundary]
        if not self.converged:
            facts.append("not converged")
        return f"<Fit of {self.loss!r}: {', '.join(facts)}>"

    def __getstate__(self) -> dict[str, Any]:
        results = to_plain(self._evidence.portable())
        return {"format": FORMAT, "estimates": self._record.state(), "results": results}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format(state.get("format"), "Fit")
        self._record, self._evidence = Record.from_state(state["estimates"]), Evidence()
        self._evidence.known = from_plain(state["results"])

    def __copy__(self) -> Fit:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Fit:
        return self


def _critical_value(level: float) -> float:
    if not isinstance(level, numbers.Real) or not 0 < float(level) < 1:
        raise ValueError(f"level must be between 0 and 1; got {level!r}")
    return float(scipy.special.ndtri((1 + level) / 2))
