"""The rules of docs/architecture.md that import-linter cannot see."""

import ast
from pathlib import Path

import pytest

import gibbs
from gibbs._families.base import DeclaredLoss

ROOT = Path(gibbs.__file__).parent
TREES = {path.relative_to(ROOT): ast.parse(path.read_text("utf-8")) for path in ROOT.rglob("*.py")}
FAMILIES = [
    name for name, thing in vars(gibbs).items() if isinstance(thing, type) and issubclass(thing, DeclaredLoss)
]


def nodes(tree, kind):
    return [node for node in ast.walk(tree) if isinstance(node, kind)]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_is_named_only_as_a_default_or_a_candidate(family):
    def names_it(tree):
        names = [node.name for node in nodes(tree, ast.alias)]
        names += [
            node.attr for node in nodes(tree, ast.Attribute) if getattr(node.value, "id", "") != "builtin"
        ]
        return family in [*names, *(node.value for node in nodes(tree, ast.Constant))]

    files = [path for path, tree in TREES.items() if path.parts[0] != "_families" and names_it(tree)]
    assert len(files) <= 4, files
    assert {path.parts[0] for path in files} <= {"__init__.py", "_stats", "_adapters"}


def test_no_layer_reads_the_private_fields_of_another():
    defined, read = set(), []
    for path, tree in TREES.items():
        layer = path.parts[0]
        defined |= {(layer, node.name) for node in nodes(tree, ast.FunctionDef)}
        for owner in nodes(tree, ast.ClassDef):
            defined |= {
                (layer, node.id) for node in nodes(owner, ast.Name) if isinstance(node.ctx, ast.Store)
            }
        for node in nodes(tree, ast.Attribute):
            is_own = ast.unparse(node.value) in ("self", "cls", "super()")
            if isinstance(node.ctx, ast.Store) and is_own:
                defined.add((layer, node.attr))
            elif node.attr.startswith("_") and not node.attr.endswith("__") and not is_own:
                read.append((layer, node.attr, f"{path}:{node.lineno}"))
    ours = {name for _, name in defined} - {"_replace", "_fields"}
    assert [place for layer, name, place in read if name in ours and (layer, name) not in defined] == []
