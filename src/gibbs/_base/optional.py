"""The packages that only some features need, and what to say when one is missing."""

import importlib.util

# By the name that is imported. The floors are those of the extras in pyproject.toml.
REQUIREMENTS = {
    "dask": "dask[array]>=2025.1",
    "formulaic": "formulaic>=1.2",
    "jax": "jax>=0.10",
    "lightgbm": "lightgbm>=4.6",
    "matplotlib": "matplotlib>=3.9",
    "pandas": "pandas>=2.2.2",
    "sklearn": "scikit-learn>=1.6",
    "threadpoolctl": "threadpoolctl>=3.3",
    "torch": "torch>=2.6",
    "xgboost": "xgboost>=2.1.4",
}


def require(feature: str, *packages: str) -> None:
    """Say what to install unless one of the packages is there."""
    if not any(map(importlib.util.find_spec, packages)):
        # Not an extra of gibbs, which pip would look for on PyPI. Every shell reads double quotes.
        commands = ", or ".join(f'pip install "{REQUIREMENTS[name]}"' for name in packages)
        raise ModuleNotFoundError(
            f"{feature} needs {' or '.join(packages)}, which is not installed: {commands}", name=packages[0]
        )
