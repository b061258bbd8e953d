"""The family of a weighted sum of another's members."""

from functools import lru_cache

from gibbs._algorithms.likelihood import kernel_for
from gibbs._base.arrays import Values
from gibbs._core import LOG_PROB, Kernel
from gibbs._model.energy import Energy
from gibbs._model.family import Components, Family
from gibbs._model.parameter import Parameter
from gibbs._native.rows import MixtureKernel

_LOGITS = Parameter("logits", row_axes=1, stretches=True)


class MixtureEnergy(Energy):
    """−log p, so that log Z is 0."""

    has_log_z = True

    def __init__(self, components: Components) -> None:
        self.components, self.is_compiled = components, components.family.energy.is_compiled

    def kernel_for(self, quantity: int, args: tuple[Values, ...]) -> Kernel:
        family, logits = self.components.family, 3 + self.components.n_shapes
        own, _ = self.components.split(args[1:], args[0])
        row_axes = [argument.row_axes for argument in mixed(self.components).signature.arguments]
        return MixtureKernel(kernel_for(family, LOG_PROB, own), logits, row_axes)


@lru_cache(64)
def mixed(components: Components) -> Family:
    inner, n_own = components.family, 1 + components.family.has_scale + components.n_shapes
    f, *by_component = (
        parameter._replace(row_axes=1, stretches=True) for parameter in inner.parameters[:n_own]
    )
    parameters = (f._replace(stretches=False), *by_component, _LOGITS, *inner.parameters[n_own:])
    return Family(
        "Mixture", inner.support, parameters, MixtureEnergy(components), has_log_z=True, components=components
    )
