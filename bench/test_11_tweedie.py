"""Tweedie"""

import numpy as np
import pytest
from harness import optional

import gibbs

glum, tweedie = optional("glum"), optional("tweedie")


@pytest.mark.parametrize(("kind", "dispersion"), [("37% zeros", 2.0), ("no zeros", 0.1)])
def test_log_density(race, kind, dispersion):
    f = 0.3 * np.random.default_rng(0).normal(size=1 << 20)
    loss, mean = gibbs.Tweedie(1.5, dispersion), np.exp(f)
    y = loss.given(f).sample(rng=1)
    peers = {
        "glum": glum
        and (lambda: glum.TweedieDistribution(1.5).log_likelihood(y, mean, dispersion=dispersion)),
        "tweedie": tweedie and (lambda: tweedie.tweedie.logpdf(y, p=1.5, mu=mean, phi=dispersion).sum()),
    }
    work = f"Tweedie's log-density, 2^20 rows with {kind}"
    race(work, lambda: loss.given(f).log_prob(y, reduce="sum"), peers, target=10, rtol=1e-8)
