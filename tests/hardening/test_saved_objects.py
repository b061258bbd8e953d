"""What any release saved still opens, and gives the answers that it gave then."""

import importlib
import io
import json
import pickle

import pytest
from numpy.testing import assert_allclose
from saved_objects import (
    LOSSES,
    SAVED,
    boosted_answers,
    fit_answers,
    loss_answers,
    module_answers,
    modules,
    result_answers,
)

import gibbs

pytestmark = pytest.mark.filterwarnings("ignore::gibbs.SlowLossWarning")


class PublicUnpickler(pickle.Unpickler):
    """A private path, of gibbs or of NumPy, may be gone in a later release."""

    def find_class(self, module, name):
        is_ours = module in ("gibbs", "gibbs.sklearn") and name in importlib.import_module(module).__all__
        assert is_ours or module in ("builtins", "math"), (module, name)
        return super().find_class(module, name)


def opened(data):
    return PublicUnpickler(io.BytesIO(data)).load()


def each_saved(kind):
    paths = sorted(SAVED.glob(f"*/{kind}-*"))
    cases = [
        pytest.param(path, path.stem.partition("-")[2], id=f"{path.parent.name}-{path.stem}")
        for path in paths
    ]
    return pytest.mark.parametrize(("path", "name"), cases)


def assert_as_saved(path, found):
    for key, expected in json.loads(path.with_name("answers.json").read_text())[path.name].items():
        if key == "names":
            assert found[key] == expected
        else:
            assert_allclose(found[key], expected, rtol=1e-8, atol=1e-12, err_msg=key)


@each_saved("loss")
def test_loss(path, name):
    loss = opened(path.read_bytes())
    assert loss == LOSSES[name]()
    for generation in loss, opened(pickle.dumps(loss)):
        assert_as_saved(path, loss_answers(generation))


@each_saved("fit")
def test_fit(path, name):
    fit = opened(path.read_bytes())
    assert fit.names[0] in str(fit.summary())
    assert ("HC0" in fit.summary()) == (path.parent.name == "0.1.0")
    for generation in fit, opened(pickle.dumps(fit)):
        assert_as_saved(path, fit_answers(name, generation))


@each_saved("result")
def test_result(path, name):
    result = opened(path.read_bytes())
    again = opened(pickle.dumps(result))
    assert str(again) == str(result)
    for generation in result, again:
        assert_as_saved(path, result_answers(generation))
    with pytest.raises(ValueError, match="upgrade gibbs"):
        again.__setstate__(result.__getstate__() | {"format": 1000})


@each_saved("estimator")
def test_estimator(path, name):
    pytest.importorskip("lightgbm")
    model = opened(path.read_bytes())
    for generation in model, opened(pickle.dumps(model)):
        assert_as_saved(path, boosted_answers(generation))


@each_saved("state")
def test_state_dict(path, name):
    torch = pytest.importorskip("torch")
    module = modules()[name]
    module.load_state_dict(torch.load(path, weights_only=True))
    assert_as_saved(path, module_answers(module))


def test_this_release_has_saved_every_kind_of_loss():
    folder = SAVED / gibbs.__version__
    kinds = {type(opened(path.read_bytes())) for path in folder.glob("loss-*")}
    public = [getattr(gibbs, name) for name in gibbs.__all__]
    losses = {cls for cls in public if isinstance(cls, type) and issubclass(cls, gibbs.Loss)}
    assert losses - kinds == {gibbs.Loss}, "add the loss to saved_objects.py and run `make fixtures`"
    assert any(folder.glob("fit-*")) and any(folder.glob("state-*"))


def test_this_release_has_saved_every_kind_of_result():
    kinds = {type(opened(path.read_bytes())) for path in (SAVED / gibbs.__version__).glob("result-*")}
    public = [getattr(gibbs, name) for name in gibbs.__all__]
    assert kinds == {cls for cls in public if isinstance(cls, type) and hasattr(cls, "_repr_html_")}
