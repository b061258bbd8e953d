"""The class behind from_norm."""

from __future__ import annotations

import numpy as np

from gibbs._base.arrays import Values
from gibbs._distribution.distribution import Distribution
from gibbs._families.user.energy import NormEnergy
from gibbs._families.user.losses import UserLoss
from gibbs._model.family import Family
from gibbs._model.parameter import SCALE, VECTOR_F, Parameter
from gibbs._model.support import Support, Vectors


class NormLoss(UserLoss):
    _constructor, _variables = "from_norm", ("r",)

    def _family_on(self, support: Support, shapes: list[Parameter]) -> Family:
        parameters = (VECTOR_F, SCALE._replace(per_sample=True), *shapes)
        energy = NormEnergy(self._definition, self._points, shapes)
        return Family(self._constructor, Vectors(), parameters, energy, radial=energy.radial)

    def _coordinate(self, args: tuple[Values, ...], j: int) -> Distribution:
        from gibbs._families.user.marginal import coordinate_loss

        f, scale, *shapes = args
        shape = dict(zip(self._shape, shapes, strict=True))
        return coordinate_loss(self, np.shape(f)[-1]).given(f[..., j], scale=scale, **shape)  # type: ignore[index, arg-type]
