"""The workings of the modules that connect gibbs to other frameworks."""

import importlib.util


def require(package: str, extra: str, user: str) -> None:
    """Say what to install if an optional framework is missing."""
    if importlib.util.find_spec(package) is None:
        raise ModuleNotFoundError(
            f"{user} needs {package}, which is not installed: pip install 'gibbs-density[{extra}]'",
            name=package,
        )


def check_loss(loss: object) -> None:
    from gibbs import Loss

    if not isinstance(loss, Loss):
        raise TypeError(f"loss must be a gibbs loss, such as gibbs.Huber(); got {loss!r}")
