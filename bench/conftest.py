"""``pytest bench`` prints one table of ratios. ``--report FILE`` saves it for report.py."""

import json
import os
from dataclasses import asdict
from pathlib import Path

from harness import THREADS

# Before any peer is imported, so that all have the same threads.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"):
    os.environ[variable] = str(THREADS)
os.environ["JAX_ENABLE_X64"] = "1"
if hasattr(os, "sched_setaffinity"):
    # XLA sizes its pool by affinity alone.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])

import pytest  # noqa: E402
from harness import Race  # noqa: E402
from report import describe_machine, text_table  # noqa: E402

import gibbs  # noqa: E402

ROWS = []


def pytest_addoption(parser):
    parser.addoption("--report", metavar="FILE", help="save the table's rows as JSON")


@pytest.hookimpl(trylast=True)
def pytest_configure(config):
    if hasattr(config, "_benchmarksession"):
        # The table of ratios replaces pytest-benchmark's own, which has no peers.
        config._benchmarksession.display = lambda reporter: config._benchmarksession.handle_saving()


@pytest.fixture
def race(request):
    gibbs.set_num_threads(THREADS)
    has_plugin = request.config.pluginmanager.hasplugin("benchmark")
    section = (request.module.__doc__ or request.module.__name__).splitlines()[0].rstrip(".")
    race = Race(ROWS, section, request.getfixturevalue("benchmark") if has_plugin else None)
    yield race
    if race.benchmark is not None:
        race.benchmark.skipped = True


def pytest_terminal_summary(terminalreporter, config):
    if ROWS:
        terminalreporter.write_line("\n" + describe_machine() + "\n" + text_table(ROWS))
        if path := config.getoption("report", None):
            saved = {"machine": describe_machine(), "rows": [asdict(row) for row in ROWS]}
            Path(path).write_text(json.dumps(saved, indent=1))
