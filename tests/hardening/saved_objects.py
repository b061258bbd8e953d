"""Writes this release's pickles and state dicts, with the answers they give, to saved/VERSION/.

``make fixtures`` runs it. The folder of a release that has been published must never change again.
"""

import json
import math
import pickle
import warnings
from pathlib import Path

import numpy as np

import gibbs

SAVED = Path(__file__).with_name("saved")
X = np.sin(np.arange(1.0, 13).reshape(4, 3))
CHOL = [[1.5, 0, 0], [0.4, 1, 0], [-0.2, 0.3, 0.7]]
# The losses whose pickles must equal what their constructors make today.
LOSSES = {
    "squared": lambda: gibbs.SquaredError(),
    "absolute": lambda: gibbs.AbsoluteError(),
    "huber": lambda: gibbs.Huber(1.345),
    "pinball": lambda: gibbs.Pinball(0.75),
    "log_cosh": lambda: gibbs.LogCosh(),
    "student": lambda: gibbs.StudentT(4.5),
    "epsilon": lambda: gibbs.EpsilonInsensitive(0.5),
    "power": lambda: gibbs.Power(1.25),
    "barron": lambda: gibbs.Barron(0.5),
    "per_output": lambda: gibbs.Huber([0.5, 1.0, 2.0]),
    "binary": lambda: gibbs.BinaryCrossEntropy(),
    "poisson": lambda: gibbs.Poisson(),
    "tweedie": lambda: gibbs.Tweedie(1.25, 2.0),
    "ordinal": lambda: gibbs.Ordinal([-1.0, 0.5]),
    "normal": lambda: gibbs.Normal(),
    "log_normal": lambda: gibbs.LogNormal(),
    "weibull": lambda: gibbs.Weibull(),
    "gamma": lambda: gibbs.Gamma(2.5),
    "beta": lambda: gibbs.Beta(6.0),
    "negative_binomial": lambda: gibbs.NegativeBinomial(2.5),
    "binomial": lambda: gibbs.Binomial([1, 4, 9]),
    "classes": lambda: gibbs.CrossEntropy(ignore_index=0),
    "identity": lambda: gibbs.Mahalanobis(),
    "mahalanobis": lambda: gibbs.Mahalanobis(chol=CHOL),
    "half_line": lambda: gibbs.StudentT(3.0, support=(0, np.inf)),
    "integers": lambda: gibbs.SquaredError(support=gibbs.Integers(0, 9)),
    "finite": lambda: gibbs.Power(2.5, support=gibbs.Finite([0, 1, 2.5])),
    "from_residual": lambda: gibbs.from_residual(
        lambda u, c: np.where(abs(u) < c, u * u, c * (2 * abs(u) - c)),
        breakpoints=lambda c: [-c, c],
        bounds={"c": (0, np.inf)},
        c=0.8,
    ),
    "from_loss": lambda: gibbs.from_loss(lambda y, f: np.exp(f) * y + np.sqrt(1 + y), support=(0, np.inf)),
    "from_norm": lambda: gibbs.from_norm(lambda r, c: c * np.log1p(r * r), c=4.0),
    "inflated": lambda: gibbs.ZeroInflated(gibbs.Huber(2.0), 0.25),
    "hurdle": lambda: gibbs.Hurdle(gibbs.Poisson(), 0.25),
    "transformed": lambda: gibbs.Transformed(gibbs.StudentT(3.0), np.arcsinh),
    "mixture": lambda: gibbs.Mixture(gibbs.Huber(2.0), logits=[0.0, 1.0, -1.0]),
    "smoothed": lambda: gibbs.CrossEntropy(label_smoothing=0.125),
    "claimed": lambda: gibbs.from_loss(lambda y, f: y * np.exp(f), support=(0, np.inf), log_z=lambda f: -f),
    "untraced": lambda: gibbs.from_residual(math.fabs),
}


def loss_answers(loss):
    y = [0, 1, 2, 1] if isinstance(loss, gibbs.CrossEntropy | gibbs.Mixture) else (X > 0.3) * 1.0
    if isinstance(loss, gibbs.LogNormal | gibbs.Weibull | gibbs.Gamma | gibbs.Beta):
        y = X * X
    return dict(zip(("log_prob", "grad"), loss.given(X).log_prob_and_grad(y), strict=True))


def line(w):
    return w[0] + w[1] * np.linspace(0, 1, 60)


FORMULA = "~ C(site, Sum) * scale(a) + poly(`b c`, 2) + bs(d, df=4, lower_bound=-5, upper_bound=5)"


def frame(design):
    a, b, d = design.T
    return {"a": a, "b c": b, "d": np.where(d < 1.5, d, np.nan), "site": np.resize(["x", "y", "z"], len(a))}


def fits():
    rng = np.random.default_rng(0)
    design, noise = rng.normal(size=(60, 3)), rng.standard_t(3, (60, 3))
    y = design @ [1, -2, 0.5] + noise[:, 0]
    times = np.minimum(np.exp(y / 3), 2)
    return {
        "linear": gibbs.fit(gibbs.StudentT(), design, y, learn=["df"]),
        "quantile": gibbs.fit(gibbs.Pinball(0.3), design, y),
        "ridge": gibbs.fit(gibbs.Huber(), design, y, ridge=2.0, weights=np.arange(60) % 3, intercept=False),
        "scale_model": gibbs.fit(gibbs.LogCosh(), design, y, scale_X=design[:, :1]),
        "outputs": gibbs.fit(gibbs.SquaredError(), design, design + noise),
        "covariance": gibbs.fit(gibbs.Mahalanobis(), design, design + noise, learn=["chol"]),
        "binary": gibbs.fit(gibbs.BinaryCrossEntropy(), design, noise[:, 1] > design[:, 0]),
        "classes": gibbs.fit(gibbs.CrossEntropy(), design, (design + noise).argmax(axis=1)),
        "counts": gibbs.fit(gibbs.Poisson(), design, rng.poisson(np.exp(design[:, 0] / 2))),
        "traced": gibbs.fit(gibbs.from_residual(lambda u: 2 * np.log1p(u * u)), design, y),
        "formula": gibbs.fit(
            gibbs.LogCosh(), FORMULA, y, data=frame(design), scale_X="~ site", missing="drop"
        ),
        "censored": gibbs.fit(
            gibbs.Weibull(), design, gibbs.Censored(times, np.where(times < 2, times, np.inf))
        ),
        "ordinal": gibbs.fit(gibbs.Ordinal([0.0, 1.0]), design, np.digitize(y, [-1, 1])),
        "shape_model": gibbs.fit(
            gibbs.Hurdle(gibbs.Gamma()),
            design,
            times * (noise[:, 2] > 0),
            offset=design[:, 1] / 4,
            shape_X={"zero": design[:, :1]},
        ),
        "model": gibbs.fit_model(gibbs.LogCosh(), line, [0.0, 0.0], line([1, 3]) + noise[:, 0]),
        "noise": gibbs.fit_noise(gibbs.StudentT(), noise[:, 0], 0.0, learn=["df"]),
    }


def fit_answers(name, fit):
    new = {"model": line, "formula": frame(X)}.get(name, X)
    options = {
        "scale_model": {"scale_X": X[:, :1]},
        "shape_model": {"offset": 0.5, "shape_X": {"zero": X[:, :1]}},
    }
    p = fit.given(new, **options.get(name, {}))
    return {
        "params": fit.params,
        "names": list(fit.names),
        "criteria": [fit.log_likelihood, fit.aic, fit.bic, fit.tic],
        "cov": [fit.cov(), fit.cov("model")],
        "log_prob": p.log_prob(np.ones(p.batch_shape + p.event_shape, int)),
    }


def results():
    rng = np.random.default_rng(0)
    design, y, groups = rng.normal(size=(40, 2)), rng.standard_t(3, 40), np.arange(40) // 4
    pair, normal = np.column_stack([y, rng.normal(size=40)]), gibbs.SquaredError()

    def train(X, y):
        return gibbs.fit(normal, X, y).given

    weighted = gibbs.fit(normal, design, y, weights=np.arange(40) % 3)
    candidates = [normal, gibbs.StudentT(), gibbs.Huber(support=(0, 1))]
    return {
        "test": weighted.wald_test(["x0", "x1"]),
        "anova": weighted.anova(),
        "diagnosis": gibbs.diagnose(gibbs.Huber().given(design), pair),
        "classes": gibbs.diagnose(gibbs.CrossEntropy().given(design), y > 0, by=["a", "b"] * 20, rng=0),
        "fit_diagnosis": weighted.diagnose(n_resamples=20, rng=0),
        "comparison": gibbs.compare({"array": design.T, "shape": y}, groups=groups),
        "ranking": gibbs.rank_losses(y, 0.0, candidates, groups=groups, rng=0),
        "folds": gibbs.cross_validate(train, design, y, groups=groups, rng=0),
        "curve": gibbs.learning_curve(train, design, y, sizes=[16, 32], rng=0),
        "conformal": gibbs.conformalize(gibbs.Huber().given(design[:, 0]), y),
    }


def numbers_in(value):
    if isinstance(value, dict | list):
        return [
            x for item in (value.values() if isinstance(value, dict) else value) for x in numbers_in(item)
        ]
    return [value] if isinstance(value, int | float) else []


def result_answers(result):
    """Numbers by name. The sentences may be reworded."""
    if isinstance(result, gibbs.HypothesisTest):
        return {"test": [result.statistic, result.pvalue, result.df]}
    answers = {key: numbers_in(value) for key, value in result.to_dict().items()}
    if isinstance(result, gibbs.Diagnosis):
        answers["pit"] = result.pit
    if isinstance(result, gibbs.Comparison):
        answers["deciding_rows"] = [list(pair) for pair in result.deciding_rows().items()]
    if isinstance(result, gibbs.Conformal):
        answers["interval"] = result.interval(gibbs.Huber().given(X), 0.8)
    if isinstance(result, gibbs.Ranking):
        answers["log_prob"] = result.given(X).log_prob(1.0)
    if isinstance(result, gibbs.CrossValidation):
        answers["clustered"] = list(gibbs.compare({"a": result, "b": np.zeros(len(result))}).pair("a", "b"))
    return answers


def boosted():
    from gibbs.sklearn import BoostedRegressor

    rng = np.random.default_rng(0)
    design = np.column_stack([rng.normal(size=(300, 2)), rng.integers(3, size=300)])
    y = design[:, 2] % 2 + design[:, 0] + np.exp(design[:, 1]) * rng.standard_t(3, 300)
    options = {"n_estimators": 12, "num_leaves": 3, "n_folds": 2, "categorical_features": [2]}
    return BoostedRegressor(gibbs.StudentT(), learn=["df"], **options, random_state=0).fit(
        design, y, offset=1
    )


def boosted_answers(model):
    log_prob = model.score_samples(np.column_stack([X[:, :2], range(4)]), np.ones(4), offset=X[:, 2])
    return {"log_prob": log_prob, **model.importances_}


def modules():
    """New modules, before any training."""
    from gibbs.torch import NLLLoss

    return {
        "student": NLLLoss(gibbs.StudentT(), learn=["scale", "df"]),
        "barron": NLLLoss(gibbs.Barron(), learn=["alpha"]),
        "mahalanobis": NLLLoss(gibbs.Mahalanobis(chol=CHOL), learn=["chol"]),
        "from_residual": NLLLoss(LOSSES["from_residual"](), learn=["c"]),
    }


def module_answers(module):
    import torch

    nll = module.double()(torch.tensor(X), torch.ones(4, 3).double())
    return {"nll": nll.item(), "scale": module.scale, **module.loss.shape}


def write(folder):
    import torch

    folder.mkdir(parents=True, exist_ok=True)
    for old in folder.iterdir():
        old.unlink()
    answers = {}

    def save(file, thing, found):
        (folder / file).write_bytes(pickle.dumps(thing, protocol=4))
        answers[file] = found

    for name, make in LOSSES.items():
        save(f"loss-{name}.pickle", make(), loss_answers(make()))
    for name, fit in fits().items():
        save(f"fit-{name}.pickle", fit, fit_answers(name, fit))
    for name, result in results().items():
        save(f"result-{name}.pickle", result, result_answers(result))
    save("estimator-boosted.pickle", model := boosted(), boosted_answers(model))
    for name, module in modules().items():
        for parameter in module.parameters():
            parameter.data += 0.25
        torch.save(module.state_dict(), folder / f"state-{name}.pt")
        answers[f"state-{name}.pt"] = module_answers(module)
    lines = [f"{json.dumps(k)}: {json.dumps(v, default=np.ndarray.tolist)}" for k, v in answers.items()]
    (folder / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore", gibbs.SlowLossWarning)
    write(SAVED / gibbs.__version__)
