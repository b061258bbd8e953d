"""Import."""

import os
import subprocess
import sys

CODE = "import time, numpy; start = time.perf_counter(); import gibbs; print(time.perf_counter() - start)"


def test_import(race):
    # An installed package has its bytecode cached.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    seconds = min(
        float(subprocess.check_output([sys.executable, "-c", CODE], env=environment)) for _ in range(5)
    )
    race.note("import gibbs, beyond NumPy (at most 30 ms)", f"{seconds * 1e3:.1f} ms", within=seconds <= 0.03)
