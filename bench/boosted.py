"""BoostedRegressor beside NGBoost, and conformalize beside MAPIE, on the UCI regression sets.

    python bench/boosted.py FOLDER likelihood|time|intervals [--sets yacht power] [--splits 20]

FOLDER has NAME.npz for each set, with X, y, and the test_rows of each split. Times are CPU seconds on one
thread. NGBoost is timed with its defaults and, with --paper, with up to 2,000 stages on four fifths of the
training rows and then the best number of stages on all of them.
"""

import argparse
import os
import time
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
from sklearn.model_selection import train_test_split

import gibbs
from gibbs.sklearn import BoostedRegressor

SETS = ("concrete", "energy", "yacht", "power", "kin8nm", "naval")


def splits(path, count):
    data = np.load(path)
    X, y = data["X"], data["y"]
    for test in data["test_rows"][:count]:
        train = np.setdiff1d(np.arange(len(y)), test)
        yield X[train], y[train], X[test], y[test]


def ours(X, y):
    return BoostedRegressor(gibbs.StudentT(), random_state=0).fit(X, y)


def timed(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def likelihood(X, y, X_new, y_new):
    model, seconds = timed(ours, X, y)
    p = model.predict_dist(X_new)
    covered = np.mean(np.abs(p.cdf(y_new) - 0.5) <= 0.45)
    return {"-log p": -p.log_prob(y_new).mean(), "90% coverage": covered, "seconds": seconds}


def ngboost_default(X, y, **options):
    from ngboost import NGBRegressor

    return NGBRegressor(verbose=False, random_state=0, **options).fit(X, y)


def ngboost_paper(X, y):
    X_fit, X_check, y_fit, y_check = train_test_split(X, y, test_size=0.2, random_state=0)
    stages = ngboost_default(X_fit, y_fit, n_estimators=2000).staged_predict(X_check)
    best = 1 + int(np.argmin([np.mean((f - y_check) ** 2) for f in stages]))
    return ngboost_default(X, y, n_estimators=best)


def race(X, y, X_new, y_new):
    import lightgbm  # noqa: F401 (imports are not timed)
    import ngboost  # noqa: F401

    found = likelihood(X, y, X_new, y_new)
    for name, train in [("default", ngboost_default), ("paper", ngboost_paper)][: 1 + ARGUMENTS.paper]:
        model, seconds = timed(train, X, y)
        found[f"NGBoost {name} -log p"] = -model.pred_dist(X_new).logpdf(y_new).mean()
        found[f"NGBoost {name} time ratio"] = seconds / found["seconds"]
    return found


def intervals(X, y, X_new, y_new):
    """Split conformal at 90%, around one model, and MAPIE's quantile regression on LightGBM."""
    from lightgbm import LGBMRegressor
    from mapie.regression import ConformalizedQuantileRegressor, SplitConformalRegressor

    X, X_held, y, y_held = train_test_split(X, y, test_size=0.25, random_state=0)
    model = ours(X, y)
    ends = {
        "gibbs": gibbs.conformalize(model.predict_dist(X_held), y_held).interval(
            model.predict_dist(X_new), 0.9
        )
    }
    quantiles = LGBMRegressor(
        objective="quantile", alpha=0.5, n_estimators=200, min_child_samples=10, verbose=-1
    )
    peers = {
        "MAPIE split": SplitConformalRegressor(model, confidence_level=0.9, prefit=True),
        "MAPIE quantile": ConformalizedQuantileRegressor(quantiles, confidence_level=0.9).fit(X, y),
    }
    for name, peer in peers.items():
        ends[name] = peer.conformalize(X_held, y_held).predict_interval(X_new)[1][:, :, 0].T
    found = {}
    for name, (low, high) in ends.items():
        found[f"{name} width"] = np.mean(high - low)
        found[f"{name} coverage"] = np.mean((low <= y_new) & (y_new <= high))
    return found


if __name__ == "__main__":
    jobs = {"likelihood": likelihood, "time": race, "intervals": intervals}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--paper", action="store_true", help="also time NGBoost with a search for its stages")
    ARGUMENTS = parser.parse_args()
    gibbs.set_num_threads(1)
    for name in ARGUMENTS.sets:
        rows = [
            jobs[ARGUMENTS.job](*split)
            for split in splits(ARGUMENTS.folder / f"{name}.npz", ARGUMENTS.splits)
        ]
        print(f"{name} ({len(rows)} splits)")
        for key in rows[0]:
            values = [row[key] for row in rows]
            error = f" ± {np.std(values, ddof=1) / len(rows) ** 0.5:.2g}" if len(rows) > 1 else ""
            print(f"  {key}: {np.mean(values):.4g}{error}", flush=True)
