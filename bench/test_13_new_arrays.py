"""The call as users write it: 2^20 float64 samples into new arrays, in a fresh process"""

import subprocess
import sys
from pathlib import Path

import pytest

# In a process that has freed a larger array, the allocator keeps its memory whatever gibbs does.
SCRIPT = """
import numpy as np, gibbs
from harness import best_times
y, f = np.linspace(-4, 4, 2**20), np.linspace(1, -1, 2**20)
loss, out = gibbs.{}, (np.empty(2**20), np.empty(2**20))
calls = dict(gibbs=lambda: loss.given(f).log_prob_and_grad(y))
calls["limit"] = lambda: loss.given(f).log_prob_and_grad(y, out=out)
assert all(map(np.array_equal, calls["gibbs"](), calls["limit"]()))
print(*best_times(calls).values())
"""


@pytest.mark.parametrize("loss", ["Huber()", "StudentT()"])
def test_new_arrays(race, loss):
    script = f"import sys; sys.path.append({str(Path(__file__).parent)!r})" + SCRIPT.format(loss)
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    new, reused = map(float, printed.split())
    race.note(f"{loss}, time over that with out=", f"{new / reused:.2f}×", within=new <= 1.25 * reused)
