"""Every example in the docstrings and in the docs runs, and prints what is shown below it."""

import doctest
import importlib
import inspect
import re
from pathlib import Path

import numpy as np
import pytest
from hardening.public_surface import ADAPTERS

import gibbs

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```(?:\s*^```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL)
LOOSELY = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def docstrings(thing):
    yield inspect.getdoc(thing) or ""
    if inspect.isclass(thing):
        for base in thing.__mro__:
            if base.__module__.startswith("gibbs"):
                yield from (
                    inspect.getdoc(v) or "" for name, v in vars(base).items() if not name.startswith("_")
                )


def run_examples(things):
    runner = doctest.DocTestRunner(optionflags=LOOSELY)
    for text in {text for thing in things for text in docstrings(thing) if ">>>" in text}:
        names = {"gibbs": gibbs, "np": np}
        runner.run(doctest.DocTestParser().get_doctest(text, names, text.splitlines()[0], None, 0))
    assert runner.failures == 0
    return runner.tries


@pytest.mark.parametrize("name", gibbs.__all__)
def test_docstring(name):
    assert getattr(gibbs, name).__doc__
    run_examples([getattr(gibbs, name)])


@pytest.mark.parametrize("name", ADAPTERS)
def test_adapter_docstrings(name):
    module = importlib.import_module(f"gibbs.{name}")
    assert run_examples([module, *(getattr(module, public) for public in module.__all__)])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    text = page.read_text("utf-8")
    names = {"__name__": "__main__"}
    for block in EXAMPLE.finditer(text):
        padding = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(padding + block[1], str(page), "exec"), names)
        printed, shown = capsys.readouterr().out, block[2]
        if shown:
            assert doctest.OutputChecker().check_output(shown, printed, LOOSELY), printed
    for link in re.findall(r"\]\((?!https?:|#)([^)#\s]+)", re.sub(r"```.*?```", "", text, flags=re.DOTALL)):
        assert (page.parent / link).exists(), link
