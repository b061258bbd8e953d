"""From the text of a formula to its outcomes, factors and terms.

Every column first gets an alias that Python can read, so any name works anywhere, and none is ever evaluated.
"""

from __future__ import annotations

import ast
import keyword
import re
from collections.abc import Collection

from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError

from .coding import Coding, Column, Factor, Term, listed
from .factors import ALIAS, NAMESPACE
from .table import Table

_TOKEN = re.compile(
    r"""`(?P<quoted>[^`]+)` | \bQ\(\s*(?P<mark>['"])(?P<called>.+?)(?P=mark)\s*\) | '[^']*' | "[^"]*"
    | (?P<word>[\w.]+) (?=\s*(?P<next>\(|=(?!=))?)""",
    re.VERBOSE,
)
_ADVICE = {
    "offset": "pass offset= beside the formula",
    "Surv": "leave out the left side, and pass a gibbs.Censored as y",
    "cbind": "write a + b on the left for several outputs, and give trials to the loss",
    **dict.fromkeys(["factor", "as.factor"], "write C(x)"),
    **dict.fromkeys(["ns", "s"], "write cr(x, df=4) for a natural spline"),
}


def parse(
    argument: str, text: str, table: Table, outcomes: Collection[str] = ()
) -> tuple[list[Factor], Coding]:
    """The left side and the right. A dot is every column that is not on the left or in ``outcomes``."""
    return _Parser(f"the formula {text!r} of {argument}", table).parse(text, outcomes)


class _Parser:
    def __init__(self, title: str, table: Table) -> None:
        self.title, self.table = title, table
        self.places = {name: j for j, name in enumerate(table.names)}
        self.spellings: dict[int, str] = {}

    def parse(self, text: str, outcomes: Collection[str]) -> tuple[list[Factor], Coding]:
        aliased = _TOKEN.sub(self._aliased, text)
        tildes = (m.start() for m in re.finditer("~", aliased))
        cut = next((i for i in tildes if aliased.count("(", 0, i) == aliased.count(")", 0, i)), -1)
        left, right = aliased[: max(cut, 0)].strip(), aliased[cut + 1 :]
        self._refuse_powers(right)
        taken = {*outcomes, *(self.table.names[int(j)] for j in ALIAS.findall(left))}
        rest = [f"_column{j}_" for name, j in self.places.items() if name not in taken]
        try:
            sources = _summands(ast.parse(left, mode="eval").body) if left else []
            terms = Formula(f"~ {right}", _context={"__formulaic_variables_available__": rest})
        except (SyntaxError, FormulaicError) as error:
            cause = self._spelled(str(getattr(error, "msg", error)).partition("\n")[0])
            raise ValueError(f"{self.title} cannot be read: {cause}") from None
        if not isinstance(terms, SimpleFormula):
            raise ValueError(f"{self.title} has several parts; give the others as scale_X or in shape_X")
        products = [[factor.expr for factor in term.factors] for term in terms]
        found = list(dict.fromkeys(source for product in products if product != ["1"] for source in product))
        factors = [self._factor(source) for source in found]
        if len({"1", *(factor.name for factor in factors)}) <= len(factors):
            raise ValueError(f"{self.title} has a column that is named like one of its terms; rename it")
        places = [[found.index(source) for source in product] for product in products if product != ["1"]]
        named = [Term(":".join(factors[j].name for j in own), own, []) for own in places]
        return list(map(self._factor, sources)), Coding(text, ["1"] in products, factors, named)

    def _refuse_powers(self, right: str) -> None:
        """A power crosses terms with each other, so that of one column would vanish in silence."""
        for power in re.finditer(r"(_column\d+_)\s*(?:\^|\*\*)\s*([\d.]+)", right):
            before = right[: power.start()]
            if len(re.findall("[({]", before)) == len(re.findall("[)}]", before)):
                meant = self._spelled(f"I({power[1]} ** {power[2]})")
                raise ValueError(f"{self.title} has a power that does nothing in a formula; write {meant}")

    def _aliased(self, token: re.Match[str]) -> str:
        text, word = token[0], token["word"]
        if name := token["quoted"] or token["called"]:
            return self._alias(name, text)
        if not word or re.fullmatch(r"[\d.]+", word) or token["next"] == "=":
            return text
        # The longest run of its parts that is a column; the rest are attributes, and the last may be called.
        parts = word.split(".")
        is_module = len(parts) > 1 and parts[0] in ("np", "contr") and word not in self.places
        for count in range(0 if is_module else len(parts) - bool(token["next"]), 0, -1):
            if (name := ".".join(parts[:count])) in self.places:
                return self._alias(name, name) + word[len(name) :]
        if word[0] == "." or word[0].isdigit() or keyword.iskeyword(word) or parts[0] in NAMESPACE:
            return text
        if token["next"] and word not in self.places:
            advice = _ADVICE.get(word, "it has formulaic's transforms, and NumPy as np")
            raise ValueError(f"{self.title} calls {word}(), which a formula does not know; {advice}")
        return self._alias(word, word) + " " * bool(token["next"])

    def _alias(self, name: str, spelling: str) -> str:
        if name not in self.places:
            spaced = [own for own in self.places if name in re.split(r"[^\w.]+", own)]
            advice = f"write `{spaced[0]}` in backticks" if spaced else f"it has {listed(self.table.names)}"
            raise ValueError(
                f"{self.title} reads {name!r}, which is no column of {self.table.name}; {advice}"
            )
        self.spellings.setdefault(self.places[name], spelling)
        return f"_column{self.places[name]}_"

    def _spelled(self, source: str) -> str:
        return ALIAS.sub(lambda m: self.spellings.get(int(m[1]), self.table.names[int(m[1])]), source)

    def _factor(self, source: str) -> Factor:
        if source.isidentifier() and not ALIAS.fullmatch(source):
            self._alias(source, source)
        places = list(dict.fromkeys(ALIAS.findall(source)))
        name = self._spelled(source)
        name = name.strip("`") if ALIAS.fullmatch(source) else name
        return Factor(
            "`1`" if name == "1" else name,  # which would be the intercept
            ALIAS.sub(lambda m: f"_column{places.index(m[1])}_", source),
            [Column(self.table.names[int(j)]) for j in places],
        )


def _summands(node: ast.expr) -> list[str]:
    """The left side is Python, as in R, so that y / n is a ratio. Only a + b is two outputs."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        return _summands(node.left) + _summands(node.right)
    return [ast.unparse(node.elts[0] if isinstance(node, ast.Set) and len(node.elts) == 1 else node)]
