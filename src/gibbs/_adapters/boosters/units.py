"""The units in which a booster passes scores and reads its start.

They depend on its objective, which neither library tells a callback, so that is read from the call stack.
"""

from __future__ import annotations

import json
import re
import sys

import numpy as np

from gibbs._base.arrays import Array
from gibbs._base.storage import public_in
from gibbs._model.family import Family
from gibbs._model.parameter import IDENTITY, LOG, LOGIT, Link

# LightGBM's names for a custom objective, and XGBoost's objectives that predict raw scores.
_RAW = re.compile("none|null|custom|na|binary:logitraw", re.IGNORECASE)
_LINKS = {"logistic|^binary$|entropy": LOGIT, "poisson|gamma|tweedie|survival": LOG}
# The boosters' own metrics keep a probability this far from 0 and 1.
_MARGIN = 1e-15


def link_of(objective: str) -> Link:
    return next((link for names, link in _LINKS.items() if re.search(names, objective)), IDENTITY)


def _calling_objective(scores: Array) -> str:
    """The objective of the booster that made these scores for a metric, or "none" if they are raw."""
    callback = sys._getframe()
    while (frame := callback.f_back) and frame.f_globals.get("__name__") not in (
        "lightgbm.basic",
        "xgboost.core",
    ):
        callback = frame
    code = callback.f_code
    passed = [callback.f_locals.get(name) for name in code.co_varnames[: code.co_argcount]]
    passed += [item for value in callback.f_locals.values() if isinstance(value, tuple) for item in value]
    if not frame or not any(isinstance(a, np.ndarray) and np.may_share_memory(a, scores) for a in passed):
        return "none"
    booster = frame.f_locals["self"]
    if frame.f_globals["__name__"] == "lightgbm.basic":
        return str(booster.params.get("objective") or "regression")
    if frame.f_locals.get("output_margin", True):
        return "none"
    return json.loads(booster.save_config())["learner"]["objective"]["name"]


def raw_scores(family: Family, scores: Array) -> Array:
    """f, from what a metric is handed: under a booster's own objective, that is a prediction of y."""
    if family.is_residual or _RAW.fullmatch(objective := _calling_objective(scores)):
        return scores
    if family.predicts_y and link_of(objective) != IDENTITY and family.is_scalar:
        raise ValueError(
            f"the booster's own objective {objective!r} gives predictions in the units of y, and the link of "
            "this loss is not known: train with gibbs.boosting.objective, or use a built-in loss"
        )
    scores = scores.astype(np.float64)
    if family.f.link == LOGIT:
        scores = np.clip(scores, _MARGIN, 1 - _MARGIN)
    return np.asarray((LOG if family.has_classes else family.f.link)(scores))


@public_in("gibbs.boosting")
class RawScore(float):
    """A logit or a log rate from `starting_score`, which is right as any XGBoost model's ``base_score``.

    ``XGBClassifier`` and XGBoost's own objectives read that as a probability or a rate, and are given one.
    """

    # XGBoost passes each parameter on as text.
    def __str__(self) -> str:
        frame, value = sys._getframe(1), float(self)
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) == ("xgboost.core", "set_param"):
            value = float(link_of(dict(frame.f_locals["params"]).get("objective") or "").inverse(value)[0])
        return str(value)
