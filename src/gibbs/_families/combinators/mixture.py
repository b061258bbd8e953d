"""A weighted sum of distributions of one loss."""

from numpy.typing import ArrayLike

from gibbs._algorithms.composition.mixture import mixed
from gibbs._base.storage import State, public
from gibbs._distribution.distribution import Loss
from gibbs._families.combinators.base import Combinator
from gibbs._model.family import Components


@public
class Mixture(Combinator):
    """Draws a component with the probabilities softmax(``logits``), and then y from it.

    The components are on the last axis of f, of the scale, of each shape and of ``logits``; any but f may
    also be the same for all. A logit of −inf masks its component.

    Examples
    --------
    >>> p = gibbs.Mixture(gibbs.AbsoluteError()).given([-4.0, 4.0], logits=np.log([0.25, 0.75]))
    >>> float(p.mean()), round(float(p.cdf(0.0)), 4)
    (2.0, 0.2546)
    """

    _takes_mixtures = False

    def __init__(self, loss: Loss, logits: ArrayLike = 0.0) -> None:
        self._set_up(loss, lambda inner: mixed(Components(inner, len(inner.shapes))), logits=logits)

    def _arguments(self) -> State:
        return {name: value for name, value in super()._arguments().items() if (name, value) != ("logits", 0)}
