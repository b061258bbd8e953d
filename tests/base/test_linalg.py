import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gibbs._base import linalg


def test_a_large_matrix_has_numpys_answers_and_errors():
    assert_allclose(linalg.inv(2 * np.eye(800)), np.eye(800) / 2)
    with pytest.raises(np.linalg.LinAlgError):
        linalg.cholesky(-np.eye(800))


def test_ctrl_c_is_heard_while_a_factorisation_runs(press_ctrl_c):
    released, finished = threading.Event(), []

    def deaf(matrix):
        press_ctrl_c(0.05)
        finished.append(released.wait(10))

    try:
        with pytest.raises(KeyboardInterrupt):
            linalg._interruptible(deaf)(np.empty((800, 800)))
        assert not finished
    finally:
        released.set()
