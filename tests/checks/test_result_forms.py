import io
import json
import pickle
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure

import gibbs
from gibbs._stats.report import Report, Table, number

Y = np.random.default_rng(0).standard_t(3, 200)
X = np.random.default_rng(1).normal(size=(200, 3))


def constant(X, y):
    return lambda X: gibbs.AbsoluteError().given(np.median(y))


RESULTS = {
    "real": (lambda: gibbs.diagnose(gibbs.Huber().given(X[:, 0]), Y), 4),
    "groups": (lambda: gibbs.diagnose(gibbs.Huber().given(0.0), Y, by=["<a>", "$b^$"] * 100), 4),
    "impossible": (lambda: gibbs.diagnose(gibbs.Huber(support=(-2, 2)).given(X[:, 0]), Y), 4),
    "vector": (lambda: gibbs.diagnose(gibbs.Mahalanobis(np.eye(3)).given(X), X[::-1]), 4),
    "class": (lambda: gibbs.diagnose(gibbs.CrossEntropy().given(X), X.argmax(axis=1), by=Y, rng=0), 2),
    "compare": (lambda: gibbs.compare({"<a> & $b^$": X.T, "c": Y}), 1),
    "ranking": (lambda: gibbs.rank_losses(Y, 0.0, extra=gibbs.Huber(support=(0, 1)), rng=0), 2),
    "anova": (lambda: gibbs.fit(gibbs.Huber(), "~ .", Y, data={"<a>": X[:, 0], "$b^$": X[:, 1]}).anova(), 1),
    "folds": (lambda: gibbs.cross_validate(constant, X, Y, rng=0), 1),
    "curve": (lambda: gibbs.learning_curve(constant, X, Y, rng=0), 1),
}


@pytest.mark.parametrize("name", RESULTS)
def test_every_result_prints_renders_converts_and_plots(name):
    make, panels = RESULTS[name]
    result = make()
    table = json.loads(json.dumps(result.to_dict()))["table"]
    labels = [next(iter(row.values())) for row in table]
    assert result.to_frame().index.tolist() == labels
    cells = [cell.text for cell in ElementTree.fromstring(result._repr_html_()).iter("td")]
    for label in labels:
        assert str(label) in cells
        assert str(label) in str(result)
    assert max(map(len, str(result).splitlines())) <= 110
    again = pickle.loads(pickle.dumps(result))
    assert str(again) == str(result) and json.dumps(again.to_dict()) == json.dumps(result.to_dict())
    for figure in result.plot(Figure()), again.plot(Figure()):
        assert [axes.has_data() for axes in figure.axes] == [True] * panels
    figure.savefig(io.BytesIO(), dpi=30)


def test_the_ranking_plot_shows_the_paired_interval():
    from scipy import stats

    axes = gibbs.compare({"a": Y + 1, "b": X[:, 0]}).plot(Figure()).axes[0]
    bar = axes.collections[0].get_segments()[1][:, 0]
    assert bar == pytest.approx(tuple(stats.ttest_rel(X[:, 0], Y + 1).confidence_interval()))


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match='pip install "matplotlib>='):
        gibbs.compare({"a": Y}).plot()


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (9.99996, "10.00"),
        (-0.0, "0"),
        (12345.6, "12346"),
        (1.5e-7, "1.500e-07"),
        (np.int64(3), "3"),
        (np.nan, "nan"),
    ],
)
def test_numbers(value, text):
    assert number(value) == text


def test_report_layout():
    report = Report("Title", Table(["name", "x"], [["a", 1.5], ["bcdef", None]]), None, "Text.")
    assert str(report) == "Title\n\nname       x\n-----  -----\na      1.500\nbcdef\n\nText."
