"""Generate the C kernels of built-in families from their expressions.

``python tools/make_kernels.py`` rewrites those that exist. With the name of a class, it adds one; with
that name and ``_exact_right``, one for its right-censored outcomes.
"""

import re
import sys
from collections.abc import Iterable
from pathlib import Path

import gibbs
from gibbs._algorithms.composition.censoring import censored_family
from gibbs._backends.c import NOTICE, generate

FOLDER = Path(__file__).parents[1] / "src/gibbs/_native/kernels/generated"
CENSORED = "_exact_right"


def stem(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


def files(added: Iterable[str] = ()) -> dict[str, str]:
    """The text of each file in the folder."""
    stems = {path.name.split(".")[0] for path in FOLDER.glob("*.simd*.c")}
    texts, declarations, rows = {}, "", ""
    names = [name + ending for name in gibbs.__all__ if name[0].isupper() for ending in ("", CENSORED)]
    for name in sorted({name for name in names if stem(name) in stems} | {*added}):
        family = getattr(gibbs, name.removesuffix(CENSORED))._declared()
        family = censored_family(family, frozenset({1})) if name.endswith(CENSORED) else family
        stated, has_float32 = family.energy.stated, family.energy.kernel.has_float32
        ranges = {family.signature.names.index(x.name): x.valid[:2] for x in family.parameters[1:]}
        data = [family.signature.names.index(x.name) for x in family.parameters if x.is_data]
        kernel = generate(stem(name), stated, ranges, has_float32, data)
        texts[stem(name) + (".simd.c" if has_float32 else ".simd64.c")] = kernel.source
        types = "GIBBS_BOTH" if has_float32 else "GIBBS_DOUBLE_ALONE"
        for kind in ("GIBBS_DOUBLE", "GIBBS_FLOAT")[: 1 + has_float32]:
            declarations += f"GIBBS_DECLARE(const gibbs_loops, {kind}, gibbs_{stem(name)});\n"
        loops = f"GIBBS_EACH_TARGET({types}, &gibbs_{stem(name)})"
        rows += f'    {{"{name}", {stated.n_args}, {kernel.cost}, {{{loops}}}}},\n'
    table = f"const gibbs_family gibbs_families[] = {{\n{rows}    {{0}},\n}};\n"
    return texts | {"index.c": f'{NOTICE}#include "families/family.h"\n\n{declarations}\n{table}'}


if __name__ == "__main__":
    wanted = files(sys.argv[1:])
    for path in FOLDER.glob("*.c"):
        if wanted.get(path.name) != path.read_text():
            path.unlink()
    for file, text in wanted.items():
        if not (FOLDER / file).exists():
            (FOLDER / file).write_text(text)
