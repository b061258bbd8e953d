"""Print what an extra of pyproject.toml needs, or "build": ``python tools/requirements.py test``.

The Makefile installs these and builds in place, so that a rebuild compiles only what has changed.
"""

import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

SETTINGS = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
PROJECT = SETTINGS["project"]
GROUPS = PROJECT["optional-dependencies"] | {"build": SETTINGS["build-system"]["requires"]}
# The release that the tests and benchmarks are run against; users may have any that the extra allows.
PINNED = ["torch==2.13.0"]


def requirements(group: str) -> Iterator[str]:
    for requirement in GROUPS[group]:
        if requirement.startswith(PROJECT["name"] + "["):
            for extra in requirement.rstrip("]").partition("[")[2].split(","):
                yield from requirements(extra.strip())
        else:
            yield requirement
            yield from (pin for pin in PINNED if requirement.partition(">")[0] == pin.partition("=")[0])


if __name__ == "__main__":
    print(*PROJECT["dependencies"], *requirements(sys.argv[1]), sep="\n")
