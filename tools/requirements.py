"""Print what extras of pyproject.toml need: ``python tools/requirements.py test lint``.

The Makefile installs these and builds in place, so that a rebuild compiles only what has changed. The name
"build" is known too. With --oldest, each requirement that has a floor is pinned to it.
"""

import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

SETTINGS = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
PROJECT = SETTINGS["project"]
GROUPS = PROJECT["optional-dependencies"] | {"build": SETTINGS["build-system"]["requires"]}
# The release that the tests and benchmarks are run against, and the oldest that the extra allows.
PINNED = ["torch==2.13.0"]


def requirements(groups: list[str]) -> Iterator[str]:
    for requirement in (requirement for group in groups for requirement in GROUPS[group]):
        if requirement.startswith(PROJECT["name"] + "["):
            yield from requirements(requirement.rstrip("]").partition("[")[2].replace(" ", "").split(","))
        else:
            yield requirement


def pinned(requirement: str) -> list[str]:
    if "--oldest" in sys.argv:
        return [requirement.replace(">=", "==")]
    return [requirement, *(pin for pin in PINNED if requirement.partition(">")[0] == pin.partition("=")[0])]


if __name__ == "__main__":
    groups = [name for name in sys.argv[1:] if name != "--oldest"]
    for requirement in [*PROJECT["dependencies"], *requirements(groups)]:
        print(*pinned(requirement), sep="\n")
