"""The family that docs/architecture.md adds, with no C, has every property of a built-in."""

import re
from pathlib import Path
from types import SimpleNamespace

import mpmath as mp
import numpy as np
import pytest
from matrix import Case
from numpy.testing import assert_allclose
from scipy import stats
from test_properties import *  # noqa: F403

import gibbs
from gibbs._native.builtin import generated_cost

PAGE = (Path(__file__).parents[1] / "docs/architecture.md").read_text("utf-8")
SOURCE, LINE = re.findall(r'^```python title="\S+"\n(.*?)^```', PAGE, re.MULTILINE | re.DOTALL)
NAMES = {"__name__": "inverse_gaussian"}
exec(SOURCE, NAMES)
CASE = eval(LINE, {"Case": Case, "mp": mp, "gibbs": SimpleNamespace(**NAMES)})
pytestmark = pytest.mark.parametrize("case", [CASE], ids=[CASE.name])


@pytest.fixture(autouse=True)
def exported(monkeypatch):
    monkeypatch.setattr(gibbs, "InverseGaussian", type(CASE.loss), raising=False)
    monkeypatch.setattr(gibbs, "__all__", [*gibbs.__all__, "InverseGaussian"])


def test_the_algorithms_supply_the_rest(case):
    p, peer = case.loss.given(0.3), stats.invgauss(np.exp(0.3) / 2, scale=2)
    y = np.array([-1, 0, 0.1, 1, 9, np.inf])
    assert generated_cost("InverseGaussian") is None
    assert_allclose(p.log_prob(y), peer.logpdf(y[:-1]).tolist() + [-np.inf], rtol=1e-13)  # noqa: RUF005
    assert_allclose(p.cdf(y), peer.cdf(y), rtol=1e-9)
    assert_allclose(
        [p.icdf(0.3), p.var(), p.entropy()], [peer.ppf(0.3), peer.var(), peer.entropy()], rtol=1e-8
    )
