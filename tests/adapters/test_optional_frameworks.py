"""An adapter shows only its public names, and without its framework says what to install."""

import importlib
import pickle
import sys
import tomllib
from pathlib import Path

import pytest

from gibbs._base.optional import EXTRAS


def test_the_commands_have_the_floors_of_the_extras():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))["project"]
    for extra, requirement in EXTRAS.values():
        assert requirement in [line.partition(";")[0] for line in project["optional-dependencies"][extra]]


@pytest.mark.parametrize(
    ("adapter", "packages", "name"),
    [
        ("torch", ["torch"], "torch"),
        ("jax", ["jax"], "jax"),
        ("sklearn", ["sklearn"], "scikit-learn"),
        ("boosting", ["lightgbm", "xgboost"], "xgboost"),
        ("_adapters.dask", ["threadpoolctl"], "threadpoolctl"),
    ],
)
def test_the_error_gives_the_command(monkeypatch, adapter, packages, name):
    monkeypatch.delitem(sys.modules, f"gibbs.{adapter}", raising=False)
    for package in packages:
        monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ModuleNotFoundError, match=f'pip install "{name}>='):
        importlib.import_module(f"gibbs.{adapter}")


@pytest.mark.parametrize("adapter", ["torch", "jax", "sklearn", "boosting"])
def test_an_adapter_holds_only_its_public_names_and_they_pickle_by_them(adapter):
    module = importlib.import_module(f"gibbs.{adapter}")
    assert sorted(name for name in vars(module) if not name.startswith("_")) == module.__all__
    for name in module.__all__:
        assert f"gibbs.{adapter}\n{name}\n".encode() in pickle.dumps(getattr(module, name), protocol=0)
