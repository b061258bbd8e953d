"""`to_frame`, `residuals` and `anova` of a fit."""

import pickle

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from test_formulas import DF, NORMAL

import gibbs


def test_to_frame_is_the_summarys_table():
    fit, truth = gibbs.fit(NORMAL, "y ~ g + x", data=DF), smf.ols("y ~ g + x", DF).fit()
    table = fit.to_frame("model", level=0.9)
    assert list(table.index) == fit.names
    assert list(table) == ["estimate", "stderr", "statistic", "df", "pvalue", "low", "high"]
    columns = truth.params, truth.bse, truth.tvalues, [truth.df_resid] * 4, truth.pvalues, truth.conf_int(0.1)
    assert_allclose(table[:4], np.column_stack(columns), rtol=1e-6)
    assert np.isnan(table.pvalue["log_scale"])
    clustered = fit.to_frame(groups=DF.firm)
    assert_allclose(clustered[["low", "high"]], fit.conf_int(groups=DF.firm))
    assert clustered.pvalue["x"] == pytest.approx(fit.wald_test("x", groups=DF.firm).pvalue)


def test_anova_is_of_type_two_whatever_the_coding():
    truth = sm.stats.anova_lm(smf.ols("y ~ g * h * x + z", DF).fit(), typ=2)[:-1]
    fit = gibbs.fit(NORMAL, "y ~ g * h * x + z", data=DF)
    table = fit.anova("model").to_frame().loc[truth.index]
    assert_allclose(table[["df", "pvalue"]], truth[["df", "PR(>F)"]], rtol=1e-6)
    recoded = gibbs.fit(NORMAL, "y ~ C(g, Sum) * C(h, Treatment('high')) * I(x + 50) + z", data=DF)
    assert_allclose(list(recoded.anova().pvalue.values()), list(fit.anova().pvalue.values()), rtol=1e-5)


def test_anova_covers_every_parameter_and_output():
    fit = gibbs.fit(gibbs.StudentT(), "y ~ g + x", data=DF, scale_X="~ C(k)", shape_X={"df": "~ z"})
    anova = fit.anova(groups=DF.firm)
    assert anova.names == ["g", "x", "log_scale:C(k)", "log_df:z"]
    wanted = fit.wald_test(["log_scale:C(k)[T.2]", "log_scale:C(k)[T.3]"], groups=DF.firm)
    assert anova["log_scale:C(k)"] == wanted
    assert pickle.loads(pickle.dumps(fit)).anova()["g"].statistic == pytest.approx(fit.anova()["g"].statistic)
    classes = gibbs.fit(gibbs.CrossEntropy(), DF[["y", "z"]], DF.k - 1)
    assert classes.anova()["z"] == classes.wald_test(["class1:z", "class2:z"])
    own = gibbs.fit(NORMAL, "y ~ C(firm) + x", data=DF).anova(groups=DF.firm)
    assert np.isnan(own.pvalue["C(firm)"]) and own.pvalue["x"] < 0.01 and "C(firm) has no test" in str(own)
    with pytest.raises(ValueError, match="no terms"):
        gibbs.fit(NORMAL, "y ~ 1", data=DF).anova()


@pytest.mark.parametrize(
    ("loss", "family", "y"),
    [
        (gibbs.Poisson(), sm.families.Poisson(), "count"),
        (gibbs.BinaryCrossEntropy(), sm.families.Binomial(), "flag"),
    ],
)
def test_residuals_are_statsmodels(loss, family, y):
    df = DF.astype({y: float})
    fit = gibbs.fit(loss, f"{y} ~ x + g", data=df, offset=np.log(df.z))
    truth = smf.glm(f"{y} ~ x + g", df, offset=np.log(df.z), family=family).fit()
    assert_allclose(fit.residuals(), truth.resid_response, atol=1e-6)
    assert_allclose(fit.residuals("pearson"), truth.resid_pearson, atol=1e-6)
    p, u = fit.given(df, offset=np.log(df.z)), stats.norm.cdf(fit.residuals("quantile", rng=0))
    assert np.all((p.cdf(df[y] - 0.5) * (df[y] > 0) < u) & (u < p.cdf(df[y])))
    assert stats.kstest(u, "uniform").pvalue > 0.01


def test_residuals_of_other_outcomes():
    fit = gibbs.fit(NORMAL, "y + x ~ g", data=DF, scale_X="~ z")
    wanted = (DF[["y", "x"]] - fit.predict(DF)) / fit.given(DF).std()
    assert_allclose(fit.residuals("pearson"), wanted)
    assert_allclose(fit.residuals("quantile"), wanted, atol=1e-9)
    quantile = gibbs.fit(gibbs.Pinball(0.9), "y ~ x", data=DF)
    assert np.mean(quantile.residuals() > 1e-9) == pytest.approx(0.1, abs=0.02)
    classes = gibbs.fit(gibbs.CrossEntropy(), "g ~ y", data=DF)
    assert_allclose(classes.residuals().T @ np.column_stack([DF.y, DF.y * 0 + 1]), 0, atol=1e-6)
    assert stats.kstest(classes.residuals("quantile", rng=0), "norm").pvalue > 0.01

    censored = gibbs.fit(
        NORMAL, "~ x * g", gibbs.Censored(DF.y.clip(upper=1), DF.y.where(DF.y < 1, np.inf)), data=DF
    )
    u, at_end = (
        stats.norm.cdf(censored.residuals("quantile", rng=0)),
        censored.given(DF).cdf(DF.y.clip(upper=1)),
    )
    assert_allclose(u[DF.y < 1], at_end[DF.y < 1])
    assert np.all(u[DF.y >= 1] > at_end[DF.y >= 1])
    cauchy = gibbs.fit(gibbs.StudentT(1.0), "y ~ x", data=DF)
    for refused, kind, why in (
        (censored, "response", "censored"),
        (cauchy, "pearson", "variance"),
        (fit, "raw", "kind"),
    ):
        with pytest.raises(ValueError, match=why):
            refused.residuals(kind)
