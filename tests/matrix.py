"""Every kind of loss, with an independent formula for its energy. A new loss adds one line to CASES."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import mpmath as mp
import numpy as np

import gibbs
from gibbs._model.formulas import Formulas


def huber(u, delta):
    return u * u / 2 if abs(u) <= delta else delta * (abs(u) - delta / 2)


def student(u, df):
    return u * u / 2 if df == mp.inf else (df + 1) / 2 * mp.log1p(u * u / df)


def barron(u, alpha):
    b = abs(alpha - 2)
    if alpha in (0, 2):
        return u * u / 2 if alpha else mp.log1p(u * u / 2)
    return b / alpha * mp.expm1(alpha / 2 * mp.log1p(u * u / b))


def residual(rho):
    return lambda y, f, scale, *shape: rho((y - f) / scale, *shape)


def binary(y, f, scale):
    return y * mp.log1p(mp.exp(-f / scale)) + (1 - y) * mp.log1p(mp.exp(f / scale))


def poisson(y, f, scale):
    return mp.exp(f) - y * f + mp.loggamma(y + 1)


def tweedie(y, f, scale, power, dispersion):
    """A Poisson number of gammas."""
    rate = mp.exp((2 - power) * f) / (dispersion * (2 - power))
    if y == 0:
        return rate
    shape, x = (2 - power) / (power - 1), y * mp.exp((1 - power) * f) / (dispersion * (power - 1))
    centre, terms = int(y ** (2 - power) / (dispersion * (2 - power))) + 1, []
    for j, step in (centre, -1), (centre + 1, 1):
        while j and (len(terms) < 3 or terms[-1] > max(terms[:3]) - 90 or j == centre + 1):
            terms.append(j * mp.log(rate * x**shape) - mp.loggamma(j + 1) - mp.loggamma(j * shape))
            j += step
    return rate + x + mp.log(y) - mp.log(mp.fsum(map(mp.exp, terms)))


def ordinal(y, f, scale, cuts):
    low, high = [-mp.inf, *cuts, mp.inf][int(y) : int(y) + 2]
    return -mp.log(1 / (1 + mp.exp(f - high)) - 1 / (1 + mp.exp(f - low)))


def log_normal(y, f, scale):
    return ((mp.log(y) - f) / scale) ** 2 / 2 + mp.log(y * scale * mp.sqrt(2 * mp.pi))


def weibull(y, f, scale):
    return (y / mp.exp(f)) ** (1 / scale) - (mp.log(y) - f) / scale + mp.log(y * scale)


def gamma(y, f, scale, k):
    return k * (y / mp.exp(f) + f) - (k - 1) * mp.log(y) + mp.loggamma(k) - k * mp.log(k)


def beta(y, f, scale, precision):
    a, b = precision * mp.sigmoid(f), precision * mp.sigmoid(-f)
    log_beta = mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(precision)
    return log_beta - (a - 1) * mp.log(y) - (b - 1) * mp.log1p(-y)


def negative_binomial(y, f, scale, theta):
    if theta == mp.inf:
        return poisson(y, f, scale)
    ways = mp.loggamma(y + theta) - mp.loggamma(theta) - mp.loggamma(y + 1)
    return theta * mp.log1p(mp.exp(f) / theta) + y * mp.log1p(theta / mp.exp(f)) - ways


def binomial(y, f, scale, trials):
    ways = mp.loggamma(trials + 1) - mp.loggamma(trials - y + 1) - mp.loggamma(y + 1)
    return y * mp.log1p(mp.exp(-f)) + (trials - y) * mp.log1p(mp.exp(f)) - ways


def inflated(surprise):
    return lambda y, *args: -mp.log(args[-1] * (y == 0) + (1 - args[-1]) * mp.exp(-surprise(y, *args[:-1])))


def hurdle(surprise):
    def rest(y, *args):
        return mp.exp(-surprise(y, *args)) / -mp.expm1(-surprise(0, *args))

    return lambda y, *args: -mp.log((1 - args[-1]) * rest(y, *args[:-1]) if y else args[-1])


def cross_entropy(y, f, scale):
    return mp.log(mp.fsum(mp.exp((x - f[int(y)]) / scale) for x in f))


def smoothed(y, f, scale):
    return 0.75 * cross_entropy(y, f, scale) + mp.fsum(cross_entropy(k, f, scale) for k in range(len(f))) / 20


def mahalanobis(y, f, scale, chol):
    return mp.norm(mp.lu_solve(mp.matrix(chol), (mp.matrix(y) - mp.matrix(f)) / scale)) ** 2 / 2


def radial(y, f, scale, c):
    return c * mp.log1p((mp.norm(mp.matrix(y) - mp.matrix(f)) / scale) ** 2)


def movable_shape(loss):
    """The shapes that have a derivative."""
    return {name: value for name, value in loss.shape.items() if not loss._family.shapes[name].is_data}


def without_formulas(p):
    """The same distribution, left to the algorithms."""
    bare = gibbs.Distribution(p.loss, p._args, p._event_ndim)
    bare._family = replace(p._family, formulas=Formulas())
    return bare


@dataclass
class Case:
    name: str
    loss: gibbs.Loss
    energy: Callable  # (y, f, scale, *shapes) in mpmath
    width: int = 0  # of f's own last axis

    @property
    def support(self):
        return getattr(self.loss, "support", None)

    @property
    def shape(self):
        return movable_shape(self.loss)

    def draw(self, n, dtype=np.float64, seed=0):
        """(y, f, options for `given`), with every y in the support."""
        rng = np.random.default_rng(seed)
        f = rng.normal(size=(n, self.width) if self.width else n)
        if self.loss._family.has_classes:
            y = rng.integers(self.width, size=n)
        elif self.loss._family.has_logits:
            y = rng.uniform(0.01, 0.99, n)
        elif isinstance(self.support, gibbs.Finite):
            y = rng.choice(self.support.values, n)
        elif isinstance(self.support, gibbs.Integers):
            y = rng.integers(min(14, self.support.limits[1] + 1), size=n)
        else:
            y = rng.uniform(0.05, 0.95, n) if self.support else f + 2 * rng.normal(size=f.shape)
        return y.astype(dtype), f.astype(dtype), {"scale": 1.25} if self.loss._family.has_scale else {}

    def per_sample(self, n, dtype=np.float64):
        """A scale and shapes that differ from sample to sample."""
        wobble = np.random.default_rng(1).uniform(0.8, 1.1, (2, n))
        options = {name: np.multiply.outer(wobble[0], value) for name, value in self.shape.items()}
        if self.loss._family.has_scale:
            options["scale"] = wobble[1][:, None] if isinstance(self.loss, gibbs.Mahalanobis) else wobble[1]
        return {name: value.astype(dtype) for name, value in options.items()}


COV = [[2.0, 0.6, -0.3], [0.6, 1.0, 0.2], [-0.3, 0.2, 0.5]]
CASES = [
    Case("squared", gibbs.SquaredError(), residual(lambda u: u * u)),
    Case("absolute", gibbs.AbsoluteError(), residual(abs)),
    Case("huber", gibbs.Huber(1.345), residual(huber)),
    Case("pinball", gibbs.Pinball(0.75), residual(lambda u, tau: u * (tau - (u < 0)))),
    Case("log_cosh", gibbs.LogCosh(), residual(lambda u: mp.log1p(2 * mp.sinh(u / 2) ** 2))),
    Case("student", gibbs.StudentT(4.5), residual(student)),
    Case("epsilon", gibbs.EpsilonInsensitive(0.5), residual(lambda u, epsilon: max(abs(u) - epsilon, 0))),
    Case("power", gibbs.Power(1.5), residual(lambda u, p: abs(u) ** p)),
    Case("barron", gibbs.Barron(0.5), residual(barron)),
    Case("binary", gibbs.BinaryCrossEntropy(), binary),
    Case("poisson", gibbs.Poisson(), poisson),
    Case("tweedie", gibbs.Tweedie(1.5, 0.75), tweedie),
    Case("ordinal", gibbs.Ordinal([-1.5, -0.25, 0.5, 2.0]), ordinal),
    Case("normal", gibbs.Normal(), residual(lambda u: u * u / 2)),
    Case("log_normal", gibbs.LogNormal(), log_normal),
    Case("weibull", gibbs.Weibull(), weibull),
    Case("gamma", gibbs.Gamma(2.5), gamma),
    Case("beta", gibbs.Beta(6.0), beta),
    Case("negative_binomial", gibbs.NegativeBinomial(2.5), negative_binomial),
    Case("binomial", gibbs.Binomial(15), binomial),
    Case("few_classes", gibbs.CrossEntropy(), cross_entropy, width=5),
    Case("many_classes", gibbs.CrossEntropy(), cross_entropy, width=67),
    Case("mahalanobis", gibbs.Mahalanobis(COV), mahalanobis, width=3),
    Case("interval", gibbs.Huber(0.5, support=(0, 1)), residual(huber)),
    Case("half_line", gibbs.StudentT(3.0, support=(0, np.inf)), residual(student)),
    Case("integers", gibbs.SquaredError(support=gibbs.Integers(0)), residual(lambda u: u * u)),
    Case("finite", gibbs.Power(2.5, support=gibbs.Finite([-1, 0.5, 2])), residual(lambda u, p: abs(u) ** p)),
    Case(
        "from_residual",
        gibbs.from_residual(lambda u, c: np.log1p(np.abs(u) ** c), c=3.0),
        residual(lambda u, c: mp.log1p(abs(u) ** c)),
    ),
    Case(
        "from_loss",
        gibbs.from_loss(lambda y, f, c: c * (np.log(y) - f) ** 2, support=(0, np.inf), c=2.0),
        lambda y, f, scale, c: c * (mp.log(y) - f) ** 2,
    ),
    Case("smoothed", gibbs.CrossEntropy(label_smoothing=0.25), smoothed, width=5),
    Case(
        "from_claim",
        gibbs.from_loss(
            lambda y, f, c: c * y * np.exp(-f), support=(0, np.inf), log_z=lambda f, c: f - np.log(c), c=2.0
        ),
        lambda y, f, scale, c: c * y * mp.exp(-f),
    ),
    Case("inflated", gibbs.ZeroInflated(gibbs.Poisson(), 0.25), inflated(poisson)),
    Case("inflated_ordinal", gibbs.ZeroInflated(gibbs.Ordinal([-1.0, 0.5]), 0.25), inflated(ordinal)),
    Case("hurdle_ordinal", gibbs.Hurdle(gibbs.Ordinal([-1.0, 0.5, 1.0]), 0.25), hurdle(ordinal)),
    Case("hurdle", gibbs.Hurdle(gibbs.Poisson(), 0.25), hurdle(poisson)),
    Case(
        "transformed",
        gibbs.Transformed(gibbs.LogCosh(), np.log),
        lambda y, f, scale: mp.log(mp.pi * scale * y * mp.cosh((mp.log(y) - f) / scale)),
    ),
    Case("from_norm", gibbs.from_norm(lambda r, c: c * np.log1p(r * r), c=4.0), radial, width=3),
]
BY_NAME = {case.name: case for case in CASES}
