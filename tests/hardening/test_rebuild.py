"""An incremental build compiles what has changed and nothing else. setup.py runs here on a toy package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
FILES = {
    "pyproject.toml": '[project]\nname = "toy"\nversion = "1"\n',
    "src/gibbs/__init__.py": "",
    "src/gibbs/toy.pyx": """# kernels: toy
cdef extern from "toy/toy.h":
    int hundreds()
    int tens_baseline()
include "units.pxi"
answer = hundreds() + tens_baseline() + units
""",
    "src/gibbs/units.pxi": "units = 1\n",
    "src/gibbs/_native/kernels/toy/toy.h": "int hundreds(void);\nint tens_baseline(void);\n",
    "src/gibbs/_native/kernels/toy/plain.c": "#ifndef HUNDREDS\n#define HUNDREDS 100\n#endif\n"
    "int hundreds(void) { return HUNDREDS; }\n",
    "src/gibbs/_native/kernels/toy/wide.simd64.c": '#include "outer.h"\n'
    "int NAME(GIBBS_TARGET)(void) { return TENS; }\n",
    "src/gibbs/_native/kernels/outer.h": '#include "inner.h"\n'
    "#define JOIN(t) tens_##t\n#define NAME(t) JOIN(t)\n",
    "src/gibbs/_native/kernels/inner.h": "#define TENS 10\n",
}


def test_a_rebuild_follows_headers_includes_and_flags(tmp_path):
    folder = tmp_path / "with a space"
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    shutil.copy(ROOT / "setup.py", folder)

    def python(*arguments, **variables):
        environment = os.environ | {"PYTHONPATH": "src"} | variables
        return subprocess.check_output([sys.executable, *arguments], cwd=folder, env=environment)

    def rebuild(**variables):
        """The package's answer, and the names of the objects that were compiled for it."""
        before = {path: path.stat().st_mtime_ns for path in folder.rglob("*.o")}
        python("setup.py", "--quiet", "build_ext", "--inplace", **variables)
        compiled = {path.name for path in folder.rglob("*.o") if path.stat().st_mtime_ns != before.get(path)}
        return int(python("-c", "from gibbs import toy; print(toy.answer)")), compiled

    assert rebuild() == (111, {"toy.o", "plain.o", "wide.simd64.o"})
    assert rebuild() == (111, set())
    (folder / "src/gibbs/_native/kernels/inner.h").write_text("#define TENS 20\n")
    assert rebuild() == (121, {"wide.simd64.o"})
    (folder / "src/gibbs/units.pxi").write_text("units = 3\n")
    assert rebuild() == (123, {"toy.o"})
    assert rebuild(CPPFLAGS="-DHUNDREDS=400")[0] == 423
