"""An adapter shows only its public names, and without its framework says what to install."""

import importlib
import pickle
import sys

import pytest


@pytest.mark.parametrize(
    ("adapter", "packages", "extra"),
    [
        ("torch", ["torch"], "torch"),
        ("jax", ["jax"], "jax"),
        ("sklearn", ["sklearn"], "sklearn"),
        ("boosting", ["lightgbm", "xgboost"], "xgboost"),
        ("_adapters.dask", ["threadpoolctl"], "dask"),
    ],
)
def test_the_error_names_the_extra(monkeypatch, adapter, packages, extra):
    monkeypatch.delitem(sys.modules, f"gibbs.{adapter}", raising=False)
    for package in packages:
        monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ModuleNotFoundError, match=rf"pip install .*gibbs-density\[{extra}\]"):
        importlib.import_module(f"gibbs.{adapter}")


@pytest.mark.parametrize("adapter", ["torch", "jax", "sklearn", "boosting"])
def test_an_adapter_holds_only_its_public_names_and_they_pickle_by_them(adapter):
    module = importlib.import_module(f"gibbs.{adapter}")
    assert sorted(name for name in vars(module) if not name.startswith("_")) == module.__all__
    for name in module.__all__:
        assert f"gibbs.{adapter}\n{name}\n".encode() in pickle.dumps(getattr(module, name), protocol=0)
