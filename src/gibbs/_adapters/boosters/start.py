"""Starts a booster at the best constant, which each finds only for its own objectives.

Neither shows an objective the booster that calls it, so that is read from the call stack.
"""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from gibbs._adapters.boosters.units import link_of
from gibbs._base.arrays import Array, Values

if TYPE_CHECKING:
    import lightgbm
    import xgboost

# A gradient and its curvature.
Step: TypeAlias = tuple[Array, Array]
# These would shrink the start or forbid every split, so each booster's are lifted for the round that adds it.
_PENALTIES = ("lambda_l1", "lambda_l2", "cat_l2", "cat_smooth", "max_delta_step", "min_gain_to_split")


class _Pending(NamedTuple):
    """What the round after the start's must undo."""

    penalties: dict[str, float]
    is_held: bool


_pending: WeakKeyDictionary[lightgbm.Booster, _Pending] = WeakKeyDictionary()


def first_step(f: Array, best: Callable[[], Values], step_from: Callable[[Values], Step]) -> Step | None:
    """The step that also takes a booster to ``best()``, if this is its first and it was given no start."""
    frame = sys._getframe()
    # A user's own function in between may have changed the scores.
    while (module := frame.f_globals.get("__name__", "")).startswith(("gibbs.", "lightgbm.", "xgboost.")):
        if frame.f_code.co_name == "update" and module == "lightgbm.basic":
            return _in_lightgbm(frame.f_locals["self"], f, best, step_from)
        if frame.f_code.co_name == "update" and module == "xgboost.core":
            return _in_xgboost(frame.f_locals["self"], frame.f_locals["dtrain"], best, step_from)
        if frame.f_back is None:
            break
        frame = frame.f_back
    return None


def _in_xgboost(
    booster: xgboost.Booster,
    data: xgboost.DMatrix,
    best: Callable[[], Values],
    step_from: Callable[[Values], Step],
) -> Step | None:
    if booster.num_boosted_rounds() or data.get_base_margin().size:
        return None
    learner = json.loads(booster.save_config())["learner"]
    model = learner["learner_model_param"]
    # Workers would each find a start of their own.
    if model["boost_from_average"] == "0" or sys.modules["xgboost.collective"].is_distributed():
        return None
    # Before 3.1, all outputs share one.
    start = best() if model["base_score"].startswith("[") else float(np.mean(best()))
    base_score = link_of(learner["objective"]["name"]).inverse(start)[0]
    booster.set_param("base_score", str(np.asarray(base_score).tolist()))
    # A copy has no cached predictions from the former start.
    fresh = booster.copy()
    booster.handle, fresh.handle = fresh.handle, booster.handle
    return step_from(start)


def _in_lightgbm(
    booster: lightgbm.Booster, f: Array, best: Callable[[], Values], step_from: Callable[[Values], Step]
) -> Step | None:
    """The start goes into the leaves of the first tree, where LightGBM keeps its own."""
    if earlier := _pending.pop(booster, None):
        if earlier.penalties:
            booster.reset_parameter(earlier.penalties)
        if earlier.is_held and f.any():
            _hold(booster, np.zeros(f.shape[1:]))
    # A tree without a split holds nothing, so the start waits for the first that has one.
    if f.any() or booster.feature_importance().any() or booster.train_set.get_init_score() is not None:
        return None
    # These have their defaults, and one name each.
    settings = dict(re.findall(r"^\[(\w+): (.*)\]$", booster.model_to_string(), re.MULTILINE))
    # No leaf could hold the start if it is made of rounded gradients.
    if settings["use_quantized_grad"] == "1" or settings["boost_from_average"] == "0":
        return None
    if not np.any(start := best()):
        return None
    penalties = {name: float(settings[name]) for name in _PENALTIES if float(settings[name])}
    booster.reset_parameter(dict.fromkeys(penalties, 0.0))
    _pending[booster] = _Pending(penalties, is_held=booster.current_iteration() > 0)
    if _pending[booster].is_held:  # as on too few rows, there may never be a split
        _hold(booster, start)
    gradient, curvature = step_from(start)
    return gradient - curvature * (start / float(settings["learning_rate"])), curvature


def _hold(booster: lightgbm.Booster, start: Values) -> None:
    """Make a first round without splits predict this. The scores of the training rows do not follow."""
    for tree, value in enumerate(np.ravel(start)):
        booster.set_leaf_output(tree, 0, float(value))
