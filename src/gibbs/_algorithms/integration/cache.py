"""A bounded cache of what has been worked out about a loss, whatever the values of its shapes."""

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from gibbs._model.loss import ScalarLoss

Result = TypeVar("Result")


class _Family:
    """Equal for the losses that share an energy kernel and a support."""

    __slots__ = ("key", "loss")

    def __init__(self, loss: "ScalarLoss") -> None:
        self.loss = loss
        self.key = (loss._energy, loss.support)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Family) and self.key == other.key


def cached_by_family(size: int) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Cache a function of a loss and of hashable arguments. It must not read the loss's own shape values."""

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        @lru_cache(size)
        def by_family(family: _Family, *args: Any) -> Result:
            return function(family.loss, *args)

        return lambda loss, *args: by_family(_Family(loss), *args)

    return decorate
