"""Formulas and frames give what the same columns give as arrays, and what statsmodels gives."""

import decimal
import pickle
import subprocess
import sys

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal

import gibbs
from gibbs._stats.fitting.formulas import matrices

N, NORMAL = 120, gibbs.SquaredError()


def make_frame():
    rng = np.random.default_rng(0)
    df = pd.DataFrame({"x": rng.normal(size=N), "z": rng.uniform(1, 3, N), "k": rng.integers(1, 4, N)})
    df["g"], df["flag"] = rng.choice(["b", "c", "a"], N), rng.random(N) < 0.4
    df["h"] = pd.Categorical(rng.choice(["low", "high"], N), ["low", "high"])
    df["y"] = df.x + (df.g == "b") * (1 + df.x / 2) + rng.normal(size=N) * df.z / 2
    df["count"], df["firm"] = rng.poisson(df.z * np.exp(df.x / 2)), np.arange(N) % 15
    return df.set_axis(1000 + rng.permutation(N))


DF = make_frame()
LIBRARIES = {
    "pandas": lambda df: df,
    "nullable": lambda df: df.convert_dtypes(),
    "pandas on Arrow": lambda df: pa.Table.from_pandas(df, preserve_index=False).to_pandas(
        types_mapper=pd.ArrowDtype
    ),
    "objects": lambda df: df.astype({name: object for name in df if name != "h"}),
    "Polars": lambda df: pl.from_pandas(df).with_columns(
        pl.col("h").cast(pl.String).cast(pl.Enum(["low", "high"]))
    ),
    "Arrow": lambda df: pa.Table.from_pandas(df, preserve_index=False),
    "dict": lambda df: {name: df[name].array if name == "h" else df[name].tolist() for name in df},
}
libraries = pytest.mark.parametrize("held", LIBRARIES.values(), ids=LIBRARIES)


def holed(**rows):
    return DF.assign(**{name: DF[name].mask(np.isin(np.arange(N), at)) for name, at in rows.items()})


@pytest.mark.parametrize(
    "right",
    [
        "x * g + h + flag",
        "C(k) * h + np.log(z) + I(x ** 2)",
        "0 + g + g:x",
        "bs(x, df=5) + poly(z, 2):h + scale(k)",
        "C(g, contr.sum) + C(k, contr.treatment(2)) + cr(z, df=3, constraints='center')",
        "(x + z + h) ** 2 - x:z + {x * k}",
        "1",
    ],
)
def test_the_columns_and_their_names_are_formulaics(right):
    fit, matrix = gibbs.fit(NORMAL, f"y ~ {right}", data=DF), formulaic.model_matrix(right, DF)
    truth = sm.OLS(DF.y, pd.DataFrame(matrix, dtype=float)).fit()
    assert fit.names == [name.replace("Intercept", "intercept") for name in matrix] + ["log_scale"]
    assert_allclose(fit.params[:-1], truth.params, atol=1e-8)
    # Alone, a row has one level and no spread, so all of its coding must come from the fit.
    for again in fit, pickle.loads(pickle.dumps(fit)):
        assert_allclose(again.predict(DF.iloc[[7], ::-1]), truth.fittedvalues.iloc[[7]])
        assert again.predict(DF[:0]).shape == (0,)
        found, wanted = again.prediction_interval(DF[:9], 0.9), truth.get_prediction().conf_int(True, 0.1)[:9]
        assert_allclose(np.transpose(found), wanted, rtol=1e-5)
        assert_allclose(
            again.prediction_stderr(DF[:9], "model"), truth.get_prediction().se_mean[:9], rtol=1e-6
        )


@libraries
def test_every_library_gives_the_same_fit(held):
    formula, gaps = "y ~ x * g + h + flag + C(k)", holed(x=[3], g=[5, 3], h=[8]).astype({"k": "Int64"})
    gaps.iloc[11, gaps.columns.get_loc("k")] = None
    truth = gibbs.fit(NORMAL, formula, data=DF.drop(index=DF.index[[3, 5, 8, 11]]))
    fit = gibbs.fit(NORMAL, formula, data=held(gaps), missing="drop")
    assert fit.names == truth.names
    assert_allclose(fit.params, truth.params)
    assert_allclose(truth.predict(held(DF[:4])), fit.predict(DF[:4]))
    with pytest.raises(ValueError, match=r"column 'x' of data is missing in row 3.*missing=\"drop\""):
        gibbs.fit(NORMAL, formula, data=held(gaps))
    with pytest.raises(ValueError, match=r"g has a new level, 'd', in row 1.*'a', 'b', 'c'"):
        fit.predict(held(DF[:2].assign(g=["a", "d"])))
    with pytest.raises(ValueError, match=r"C\(k\) has a new level, 9, in row 0"):
        fit.given(held(DF[:2].assign(k=9)))


def test_every_parameter_takes_a_formula():
    loss, offset = gibbs.ZeroInflated(gibbs.Poisson()), np.log(DF.z)
    df = DF.assign(count=DF["count"] * (DF.firm % 4 > 0))
    fit = gibbs.fit(loss, "count ~ x + g", data=df, offset=offset, shape_X={"zero": "~ h"})
    X, Z = np.column_stack([DF.x, DF.g == "b", DF.g == "c"]), (DF.h == "high").to_numpy()
    truth = gibbs.fit(loss, X, df["count"], offset=offset, shape_X={"zero": Z})
    assert fit.names[-2:] == ["logit_zero:intercept", "logit_zero:h[T.high]"]
    assert_allclose(fit.params, truth.params)
    p = pickle.loads(pickle.dumps(fit)).given(DF, offset=offset)
    assert_allclose(p.log_prob(0), truth.given(X, offset=offset, shape_X={"zero": Z}).log_prob(0))
    with pytest.raises(ValueError, match="needs offset="):
        fit.predict(DF)
    with pytest.raises(ValueError, match="different orders"):
        fit.predict(DF, offset=offset[::-1])

    truth = gibbs.fit(NORMAL, DF.x, DF.y, scale_X=np.log(DF.z))
    wanted = truth.prediction_interval(DF.x, scale_X=np.log(DF.z))
    beside_array = gibbs.fit(NORMAL, DF.x, DF.y, scale_X="~ np.log(z)", data=DF)
    assert_allclose(beside_array.prediction_interval(DF.x, scale_X=DF), wanted)
    assert_allclose(gibbs.fit(NORMAL, "y ~ x", data=DF, scale_X="np.log(z)").prediction_interval(DF), wanted)
    constant = gibbs.fit(gibbs.StudentT(), "y ~ x", data=DF, scale_X="~ 1", shape_X={"df": "~ 1"})
    assert constant.names[2:] == ["log_scale", "df"] and constant.given(DF).batch_shape == (N,)


def test_any_name_works_and_stays_text():
    names = {
        "x": "body mass",
        "z": "wt.loss",
        "k": "yield",
        "firm": "wt",
        "g": "<b>",
        "y": "a.b",
        "flag": "scale",
    }
    df = DF.rename(columns=names).replace({"<b>": {"a": "A", "b": "<script>", "c": "__other"}})
    formula = "a.b ~ scale(`body mass`) + np.log(wt.loss) + C(yield) + wt + `<b>` + scale"
    fit = gibbs.fit(NORMAL, formula, data=df)
    assert fit.names[1:4] == ["scale(`body mass`)", "np.log(wt.loss)", "C(yield)[T.2]"]
    assert "<b>[T.__other]" in fit.names
    assert_allclose(
        fit.predict(df), smf.ols("y ~ x + np.log(z) + C(k) + firm + g + flag", DF).fit().fittedvalues
    )
    for result in fit.summary(), fit.anova(), fit.to_frame():
        html = result._repr_html_()
        assert "&lt;b&gt;" in html and "<b>" not in html and "<script>" not in html
    numbered = pd.DataFrame(DF[["y", "x"]].to_numpy())
    assert (
        gibbs.fit(NORMAL, "`0` ~ `1`", data=numbered).coef == gibbs.fit(NORMAL, "`0` ~ .", data=numbered).coef
    )
    dotted = gibbs.fit(NORMAL, "a.b ~ . - wt", data=df[["a.b", "body mass", "wt"]], scale_X="~ .")
    assert dotted.names == [
        "intercept",
        "body mass",
        *(f"log_scale:{n}" for n in ("intercept", "body mass", "wt")),
    ]


def test_columns_as_they_are_held():
    big = DF.assign(
        a=DF.k * 3_000_000_000, b=(DF.firm * 8).astype("int8"), d=list(map(decimal.Decimal, DF.x))
    )
    formula = "y ~ I(a ** 2) + I(b * b) + d + h"
    unused = big.assign(h=big.h.cat.set_categories(["none", "low", "high"]))
    truth = gibbs.fit(NORMAL, formula, data=big.astype(dict.fromkeys("abd", float)))
    assert_allclose(gibbs.fit(NORMAL, formula, data=unused).params, truth.params)
    # An expression sees the fitted order, though the new column is plain text.
    fit = gibbs.fit(NORMAL, "y ~ I(h > 'low')", data=DF.assign(h=DF.h.cat.as_ordered()))
    assert fit.predict({"h": ["high"]}) == pytest.approx(DF.y[DF.h == "high"].mean())
    assert_allclose(gibbs.fit(NORMAL, "y ~ g", data=DF, intercept=False).coef, DF.groupby("g").y.mean())
    spline = gibbs.fit(NORMAL, "y ~ cr(x, df=4)", data=DF)
    assert_allclose(spline.predict(DF), smf.ols("y ~ 0 + cr(x, df=4)", DF).fit().fittedvalues)


def test_many_dummies_stay_sparse(monkeypatch):
    dense = gibbs.fit(NORMAL, "y ~ C(firm) + x:g", data=DF)
    monkeypatch.setattr(matrices, "_MOST_DENSE", 0)
    monkeypatch.setattr(matrices, "_WIDEST_DENSE", 0)
    assert_allclose(gibbs.fit(NORMAL, "y ~ C(firm) + x:g", data=DF).predict(DF), dense.predict(DF))
    with pytest.raises(ValueError, match="gives 15 columns of 120 rows, which is too many for scale_X"):
        gibbs.fit(NORMAL, DF.x, DF.y, scale_X="~ C(firm)", data=DF)


def test_the_left_side():
    assert_allclose(
        gibbs.fit(NORMAL, "y / z - x ~ k", data=DF).params, gibbs.fit(NORMAL, DF.k, DF.y / DF.z - DF.x).params
    )
    assert gibbs.fit(NORMAL, "y + np.log(z) ~ x", data=DF).names[1:3] == ["y:x", "np.log(z):intercept"]
    binary = gibbs.fit(gibbs.BinaryCrossEntropy(), "h ~ x", data=DF)
    assert_allclose(binary.params, gibbs.fit(gibbs.BinaryCrossEntropy(), DF.x, DF.h == "high").params)
    assert_allclose(gibbs.fit(gibbs.Binomial(), "h ~ x", data=DF).params, binary.params, atol=1e-7)
    with pytest.raises(TypeError, match="h holds the 2 categories"):
        gibbs.fit(gibbs.Poisson(), "h ~ x", data=DF)
    classes = gibbs.fit(gibbs.CrossEntropy(), "g ~ y", data=DF)
    assert (binary.classes, classes.classes, classes.names[1]) == (["low", "high"], ["a", "b", "c"], "b:y")
    ordinal = gibbs.fit(gibbs.Ordinal([0, 1]), "C(g, levels=['c', 'a', 'b']) ~ y + h", data=DF)
    codes = DF.g.map({"c": 0, "a": 1, "b": 2})
    assert_allclose(ordinal.params, gibbs.fit(gibbs.Ordinal([0, 1]), "~ y + h", codes, data=DF).params)
    with pytest.raises(TypeError, match="needs the order of the categories of g"):
        gibbs.fit(gibbs.Ordinal([0, 1]), "g ~ y", data=DF)


def test_a_dropped_row_leaves_every_argument():
    gaps = holed(x=[0], y=[1], z=[2], k=[3], count=[4], g=[6], firm=[0, 2])
    gaps.iloc[0, gaps.columns.get_loc("g")] = "only here"

    def fitted(df, formula="~ bs(x, df=4) + g", **options):
        y, loss = gibbs.Censored(df.y, df.y.where(df.y < 2, np.inf)), gibbs.Huber(1 + df.flag)
        more = {"offset": df.z, "weights": df.k, "scale_X": df[["count"]]}
        return gibbs.fit(loss, formula, y, data=df, **more, **options)

    clean = gaps.dropna()
    fit, truth = fitted(gaps, missing="drop"), fitted(clean)
    assert_allclose(fit.params, truth.params)
    for groups in gaps.firm, gaps.firm.tolist(), clean.firm:
        assert_allclose(fit.stderr(groups=groups), truth.stderr(groups=clean.firm))
    assert_allclose(fit.stderr("HC0", (gaps.firm, gaps.g)), truth.stderr("HC0", (clean.firm, clean.g)))
    for groups in gaps.firm[::-1], clean.firm[::-1]:
        with pytest.raises(ValueError, match="different orders"):
            fit.stderr(groups=groups)
    for again in fit, pickle.loads(pickle.dumps(fit)):
        assert_array_equal(again.dropped, [0, 1, 2, 3, 4, 6])
        assert "6 rows with missing values" in again.summary() and "6 rows dropped" in repr(again)


def test_arrays_drop_rows_too():
    gaps = holed(x=[0, 9], y=[4], z=[5])
    clean = gaps.dropna()
    fit = gibbs.fit(NORMAL, gaps[["x", "k"]], gaps.y.to_numpy(), scale=gaps.z, missing="drop")
    truth = gibbs.fit(NORMAL, clean[["x", "k"]], clean.y, scale=clean.z)
    assert fit.names == truth.names and fit.n_obs == N - 4
    assert_allclose(fit.params, truth.params)
    found, wanted = (
        f.diagnose(by=df[["g"]], n_resamples=20, rng=0) for f, df in ((fit, gaps), (truth, clean))
    )
    assert found.pvalue == wanted.pvalue
    with pytest.raises(ValueError, match=r"row 20 is -1.*'count'"):
        gibbs.fit(
            gibbs.Poisson(),
            "count ~ x",
            data=gaps.assign(count=np.where(np.arange(N) == 20, -1, 1)),
            missing="drop",
        )


def test_a_row_of_weight_zero_is_not_read():
    weights, gaps = np.arange(N) % 3, holed(x=[0], y=[3])
    gaps.iloc[6, gaps.columns.get_loc("g")] = "only here"
    fit = gibbs.fit(NORMAL, "y ~ center(x) + g", data=gaps, weights=weights)
    truth = gibbs.fit(NORMAL, "y ~ center(x) + g", data=DF[weights > 0], weights=weights[weights > 0])
    assert_allclose(fit.params, truth.params)
    for kind in "pearson", "quantile":
        assert_allclose(fit.residuals(kind)[weights > 0], truth.residuals(kind))
        assert np.isnan(fit.residuals(kind)[weights == 0]).all()


def test_tests_between_formula_fits():
    gaps = holed(x=[3])
    small, big = (gibbs.fit(NORMAL, f, data=gaps, missing="drop") for f in ("y ~ x", "y ~ x * g"))
    truth = sm.stats.anova_lm(*(smf.ols(f, gaps).fit() for f in ("y ~ x", "y ~ x * g")))["Pr(>F)"][1]
    tests = [
        gibbs.lr_test(small, big, "model"),
        big.wald_test(["g", "x:g"], kind="model"),
        *(gibbs.score_test(small, larger, "model") for larger in ("y ~ x * g", "~ g * x", big)),
        gibbs.score_test(small, "~ x * other", "model", data=gaps.assign(other=gaps.g)),
        gibbs.score_test(
            small,
            pd.get_dummies(gaps.g)[["b", "c"]].assign(x=gaps.x, u=lambda d: d.b * d.x, v=lambda d: d.c * d.x),
            "model",
        ),
    ]
    assert_allclose([test.pvalue for test in tests], truth, rtol=1e-5)
    assert gibbs.lr_test(small, big, groups=gaps.firm).pvalue < 0.05
    with pytest.raises(ValueError, match="dropped different rows"):
        gibbs.lr_test(gibbs.fit(NORMAL, "y ~ g", data=gaps, missing="drop"), big)
    with pytest.raises(ValueError, match="left side of big_X is not the y"):
        gibbs.score_test(small, "z ~ x + g")
    with pytest.raises(ValueError, match="column 'z' of data is missing in row 7"):
        gibbs.score_test(small, "~ x + z", data=holed(z=[3, 7]))


@pytest.mark.parametrize(
    ("formula", "options", "error", "message"),
    [
        ("y ~ x", {"data": None}, TypeError, "pass it as data="),
        ("y ~ x", {"data": DF.to_numpy()}, TypeError, "must be a data frame"),
        ("y ~ x", {"data": DF[:0]}, ValueError, "too few rows"),
        ("y ~ x", {"y": DF.y}, TypeError, "y is given twice"),
        ("~ x", {}, TypeError, "needs y"),
        (DF.x, {"y": DF.y}, TypeError, "only a formula reads data="),
        ("y ~ x", {"missing": "omit"}, ValueError, 'missing must be "raise" or "drop"'),
        ("y ~ x", {"offset": DF.z[::-1]}, ValueError, "different orders"),
        (
            "y ~ x",
            {"offset": np.ones(N - 1), "data": holed(x=[1]), "missing": "drop"},
            ValueError,
            "119 rows",
        ),
        ("y ~ x", {"data": DF.assign(x=np.nan), "missing": "drop"}, ValueError, "every row.*column 'x'"),
        (
            "y ~ g",
            {"data": holed(g=[2, 4])},
            ValueError,
            rf"'g'.*row 2 \(index {DF.index[2]}\), and in 1 more",
        ),
        ("y ~ x", {"data": DF.rename(columns={"z": "x"})}, ValueError, "needs one column named 'x'"),
        ("y ~ . - typo", {}, ValueError, "reads 'typo', which is no column"),
        ("y ~ a b", {"data": DF.assign(**{"a b": 1})}, ValueError, "write `a b` in backticks"),
        ("y ~ x + offset(z)", {}, ValueError, "pass offset="),
        ("y ~ x + x^2", {}, ValueError, r"does nothing in a formula; write I\(x \*\* 2\)"),
        ("y ~ np.exp(z) + x ** 3", {}, ValueError, r"write I\(x \*\* 3\)"),
        ("y ~ x | z", {}, ValueError, "several parts"),
        ("y ~ (x +", {}, ValueError, "cannot be read"),
        ("y ~ np.log(k - 1)", {}, ValueError, r"np.log\(k - 1\) must be finite, but it is -inf in row"),
        ("y ~ center(1 / (firm - 2))", {}, ValueError, "it is inf in row 2 "),
        (
            "~ x",
            {"y": gibbs.Censored(0, holed(z=[5]).z)},
            ValueError,
            "column 'z' of y.high is missing in row 5",
        ),
        ("y ~ I(k ^ 2)", {}, ValueError, "a power is written"),
        ("y ~ m", {"data": DF.assign(m=["a", 1, "1"] * 40)}, ValueError, "both as a number and as text"),
        ("y ~ np.log(g)", {}, ValueError, r"np.log\(g\) cannot be evaluated"),
        ("y ~ C(g, levels=['a', 'b'])", {}, ValueError, "new level, 'c'"),
        ("y ~ g", {"data": DF.assign(g="a")}, ValueError, "g has the one level 'a'"),
        ("y ~ t", {"data": DF.assign(t=pd.Timestamp(2020, 1, 1))}, TypeError, "t holds datetime"),
        ("g ~ x", {}, TypeError, "g holds the 3 categories"),
        ("y ~ x", {"scale_X": "y ~ z"}, ValueError, "scale_X takes a formula with an intercept and no left"),
    ],
)
def test_refusals(formula, options, error, message):
    with pytest.raises(error, match=message):
        gibbs.fit(NORMAL, formula, **{"data": DF} | options)


@pytest.mark.parametrize(
    "term",
    [
        "I(x - x.mean())",
        "I(z / z.max())",
        "I(x > x.median())",
        "x.rank()",
        "I(g.astype('category').cat.codes)",
    ],
)
def test_a_term_that_reads_other_rows_does_not_predict(term):
    with pytest.raises(ValueError, match="depends on the other rows"):
        gibbs.fit(NORMAL, f"y ~ {term}", data=DF).predict(DF[:5])


def test_new_rows_are_checked():
    fit = gibbs.fit(NORMAL, "y ~ np.log(z) + x", data=DF)
    for new, error, message in (
        (np.ones((2, 2)), TypeError, "must be a data frame"),
        (DF[["x"]], ValueError, "X_new needs one column named 'z'"),
        (holed(z=[4]), ValueError, "column 'z' of X_new is missing in row 4"),
        (DF.assign(x="1"), TypeError, "x held numbers in the fit"),
    ):
        with pytest.raises(error, match=message):
            fit.predict(new)


@pytest.mark.parametrize("held", [pd.DataFrame, pl.DataFrame, pa.table])
def test_text_without_a_formula_shows_the_one_to_write(held):
    X = held({"body mass": DF.x.tolist(), "g": DF.g.tolist()})
    with pytest.raises(TypeError, match="column 'g' of X is text") as caught:
        gibbs.fit(NORMAL, X, DF.y.to_numpy())
    call = str(caught.value).partition("write ")[2]
    fit = eval(call, {"gibbs": gibbs, "loss": NORMAL, "y": DF.y.to_numpy(), "df": X})
    assert fit.names[1:4] == ["body mass", "g[T.b]", "g[T.c]"]


def test_a_coding_that_formulaic_no_longer_reads_is_refused():
    state = gibbs.fit(NORMAL, "y ~ center(x)", data=DF).__getstate__()
    learned = state["origin"]["codings"]["X"]["factors"][0]["states"][0]
    learned["former name"] = learned.pop("center")
    fit = object.__new__(gibbs.Fit)
    fit.__setstate__(state)
    with pytest.raises(ValueError, match=r"cannot read what center\(x\) learned"):
        fit.predict(DF)


def test_a_pickle_opens_without_formulaic_or_pandas():
    script = """
import pickle, sys
sys.modules["formulaic"] = sys.modules["pandas"] = None
fit = pickle.load(sys.stdin.buffer)
print(fit.summary(), fit.anova())
fit.predict({})
"""
    saved = pickle.dumps(gibbs.fit(NORMAL, "y ~ bs(x, df=4) + C(g, Sum)", data=DF))
    done = subprocess.run([sys.executable, "-c", script], input=saved, capture_output=True)
    assert b"C(g, Sum)[S.a]" in done.stdout
    assert b'pip install "formulaic>=' in done.stderr.splitlines()[-1]


def test_levels_that_are_numbers_have_their_order():
    x = np.linspace(-1, 1, 200)
    codes = gibbs.Ordinal([-1.0, 1.0]).given(x).sample(rng=0)
    fit = gibbs.fit(gibbs.Ordinal([0, 1]), "C(stars) ~ x", data={"stars": 2 * codes + 1, "x": x})
    assert fit.classes == [1, 3, 5]
    np.testing.assert_allclose(fit.params, gibbs.fit(gibbs.Ordinal([0, 1]), x, codes).params)
