"""What a fit keeps of the frame that it came from: the codings, and the rows that were dropped."""

from __future__ import annotations

import dataclasses

import numpy as np

from gibbs._base.arrays import Array
from gibbs._base.frames import Data
from gibbs._base.labels import Labels
from gibbs._base.storage import State, from_plain, to_plain

from .coding import Coding, Level, listed, require_formulaic


@dataclasses.dataclass(frozen=True)
class Origin:
    """The field names are part of the pickle format, which leaves out ``data``."""

    codings: dict[str, Coding] = dataclasses.field(default_factory=dict)  # by the names of the matrices
    classes: list[Level] | None = None
    dropped: Array = dataclasses.field(default_factory=lambda: np.empty(0, np.intp))
    data: Data = None

    def state(self) -> State:
        return to_plain({"codings": self.codings, "classes": self.classes, "dropped": self.dropped})

    @classmethod
    def from_state(cls, state: State) -> Origin:
        fields = from_plain(state)
        return cls(**fields | {"codings": {k: Coding.from_state(v) for k, v in fields["codings"].items()}})

    def facts(self) -> list[tuple[str, object]]:
        """For a summary."""
        facts: list[tuple[str, object]] = [
            ("Formula" if name == "X" else f"Formula of {name.removesuffix('_X')}", coding.formula)
            for name, coding in self.codings.items()
        ]
        if self.classes:
            facts.append(("Classes from 0", listed(self.classes)))
        if count := len(self.dropped):
            facts.append(("Dropped", f"{count} row{'s' * (count > 1)} with missing values"))
        return facts

    def coded(self, given: dict[str, Data], checked: Labels) -> tuple[dict[str, Data], Labels]:
        """The matrices of new rows, by name, and their labels. A formula reads its own frame, or else X's."""
        matrices = dict(given)
        for name, coding in self.codings.items():
            if name in given and (name == "X" or coding.terms):
                require_formulaic()
                from .matrices import Table, apply

                own = given[name] is not None and name != "X"
                table = Table(name if own else "X_new", given[name if own else "X"])
                checked, matrices[name] = checked.joined(table.labels), apply(name, coding, table)
        return matrices, checked
