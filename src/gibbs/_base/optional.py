"""The packages that only some features need, and what to say when one is missing."""

import importlib.util

# By the name that is imported: the extra of pyproject.toml that has the package, and its requirement there.
EXTRAS = {
    "dask": ("dask", "dask[array]>=2025.1"),
    "formulaic": ("formula", "formulaic>=1.2"),
    "jax": ("jax", "jax>=0.10"),
    "lightgbm": ("lightgbm", "lightgbm>=4.6"),
    "matplotlib": ("plot", "matplotlib>=3.9"),
    "pandas": ("pandas", "pandas>=2.2.2"),
    "sklearn": ("sklearn", "scikit-learn>=1.7"),
    "threadpoolctl": ("dask", "threadpoolctl>=3.3"),
    "torch": ("torch", "torch>=2.13"),
    "xgboost": ("xgboost", "xgboost>=2.1.4"),
}


def require(feature: str, *packages: str) -> None:
    """Say what to install unless one of the packages is there."""
    if any(map(importlib.util.find_spec, packages)):
        return
    extras = " or ".join(f"gibbs-density[{EXTRAS[name][0]}]" for name in packages)
    # Run from a clone, pip would look for gibbs itself on PyPI. Every shell reads double quotes.
    commands = ", or ".join(f'pip install "{EXTRAS[name][1]}"' for name in packages)
    raise ModuleNotFoundError(
        f"{feature} needs {' or '.join(packages)} (the extra {extras}): {commands}", name=packages[0]
    )
