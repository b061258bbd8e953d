"""The errors and warnings that gibbs raises."""


class BadValueError(ValueError):
    """Says where the value is, so that a caller who knows its column can name that."""

    def __init__(self, message: str, argument: str = "", index: tuple[int, ...] = ()) -> None:
        super().__init__(message)
        self.argument, self.index = argument, index


class NotNormalizableError(ValueError):
    """Z is infinite, so the loss induces no distribution on its support."""

    __module__ = "gibbs"


class IntegrationError(RuntimeError):
    """A numeric integral or sum did not reach its tolerance."""

    __module__ = "gibbs"


class NoMaximumError(ValueError):
    """The likelihood has no maximum."""

    __module__ = "gibbs"
    scale_diverges = False


class ConvergenceWarning(UserWarning):
    """An iteration stopped short of its goal."""

    __module__ = "gibbs"


class SlowLossWarning(UserWarning):
    """A loss could not be traced, so it runs through Python calls."""

    __module__ = "gibbs"
