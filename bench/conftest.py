"""``pytest bench`` prints one table of ratios. ``--report FILE`` saves it for report.py."""

import json
from dataclasses import asdict
from pathlib import Path

from environment import THREADS

# isort: split
import pytest
from harness import Race
from report import describe_machine, text_table

import gibbs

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
