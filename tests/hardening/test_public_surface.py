"""What is public stays so, and nothing becomes public by accident."""

import re
import tomllib
from pathlib import Path

from public_surface import ADAPTERS, RECORD, public_things, surface

import gibbs

ROOT = Path(__file__).parents[2]


def test_names_and_signatures_are_as_recorded():
    recorded, found = set(RECORD.read_text("utf-8").splitlines()), set(surface())
    assert sorted(recorded - found) == [], "programs rely on these: keep them working"
    assert sorted(found - recorded) == [], "if these are meant to be public, run `make fixtures`"


def test_the_package_shows_nothing_else():
    assert {name for name in dir(gibbs) if not name.startswith("_")} - set(ADAPTERS) == set(gibbs.__all__)


def test_the_reference_has_every_name():
    listed = re.findall(r"^::: (\S+)", (ROOT / "docs/api.md").read_text("utf-8"), re.MULTILINE)
    assert sorted(listed) == sorted(path for path, _ in public_things())


def test_the_version_is_the_package_s():
    assert (
        gibbs.__version__ == tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    )
