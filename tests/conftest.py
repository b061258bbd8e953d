import pytest

import gibbs
from gibbs import _core


@pytest.fixture(params=_core.available_isas())
def isa(request):
    """Runs a test on every instruction set that this machine and this build have."""
    before = _core.get_isa()
    _core.set_isa(request.param)
    yield request.param
    _core.set_isa(before)


@pytest.fixture
def set_threads():
    """`gibbs.set_num_threads`, undone after the test."""
    before = gibbs.get_num_threads()
    yield gibbs.set_num_threads
    gibbs.set_num_threads(before)
