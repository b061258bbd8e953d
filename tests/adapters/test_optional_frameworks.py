"""An adapter without its framework says what to install."""

import importlib
import sys

import pytest


@pytest.mark.parametrize(
    ("adapter", "packages", "extra"),
    [
        ("torch", ["torch"], "torch"),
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
