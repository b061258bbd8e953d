"""Builds the extensions. Everything else about the package is in pyproject.toml.

Every .pyx under src/ is an extension. Its line ``# kernels: a b`` links it to the C files in the folders a
and b of src/gibbs/_native/kernels. A file ``*.simd.c`` is compiled once per instruction set and floating
type, and ``*.simd64.c`` for double alone.

GIBBS_WERROR=1 turns warnings into errors. GIBBS_DEBUG=1 optimises less and keeps line numbers.
GIBBS_EMULATE_AVX512=1 adds the 512-bit source compiled for the baseline, so that any Linux can test it.
"""

import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import PlatformError

KERNELS = Path("src/gibbs/_native/kernels")
WERROR = os.environ.get("GIBBS_WERROR") == "1"
EMULATE = os.environ.get("GIBBS_EMULATE_AVX512") == "1" and sys.platform == "linux"
DEBUG = os.environ.get("GIBBS_DEBUG") == "1"
# At -O1, GCC takes a vector that is filled lane by lane for uninitialised.
DEBUG_FLAGS = ["-O1", "-g1", "-fno-omit-frame-pointer", "-Wno-error"] if DEBUG else []
CPUS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

# No -march=native, which crashes on other machines, and no -ffast-math, which breaks NaN.
FLAGS = ["-O3", "-g0", "-fno-math-errno", "-ffp-contract=off", "-fvisibility=hidden", "-Wall", "-Wextra"]
FLAGS += ["-Wno-psabi", *(["-Werror"] if WERROR else [])]
# Cython's output is glue around the kernels, and compiles much faster so.
GLUE_FLAGS = ["-O2", "-isystem", np.get_include(), "-DNPY_NO_DEPRECATED_API=NPY_1_7_API_VERSION"]
# A new Python adds fields to its structs, which Cython rightly leaves at zero.
GLUE_FLAGS += ["-Wno-missing-field-initializers"]
DIRECTIVES = {"language_level": 3, "boundscheck": False, "wraparound": False, "cdivision": True}
# GCC on x86 interleaves independent chains of vector operations only if asked.
INTERLEAVE = ["-fschedule-insns", "-fsched-pressure"]
AVX2 = ["-mavx2", "-mfma"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw"]
# GCC spills AVX registers as if Windows aligned its stack for them (GCC bug 54412), so no move may assume it.
# Python before 3.12 defines MS_WIN64 only for MSVC.
WINDOWS_FLAGS = ["-Wa,-muse-unaligned-vector-move", "-DMS_WIN64="]
WINDOWS_PROBE = "#include <stdlib.h>\n#ifndef _UCRT\n#error\n#endif"
USE_MINGW = (
    "MSVC cannot build gibbs. On Windows it takes MinGW-w64's GCC 12 or later, for the UCRT: install MSYS2, "
    r"run `pacman -S mingw-w64-ucrt-x86_64-gcc` there, and put C:\msys64\ucrt64\bin first on PATH."
)


def targets(is_x86: bool, shared_flags: list[str]) -> dict[str, list[str]]:
    """The compiler flags of each instruction set."""
    widths = {"baseline": (16, [])}
    if is_x86:
        widths |= {"avx2": (32, AVX2), "avx512": (64, AVX512)}
    if EMULATE:
        widths["emulated512"] = (64, ["-O1"])
    return {
        name: [f"-DGIBBS_TARGET={name}", f"-DGIBBS_VECTOR_BYTES={width}", *flags, *shared_flags]
        for name, (width, flags) in widths.items()
    }


def variants(source: str, simd_targets: dict[str, list[str]]) -> dict[str, list[str]]:
    """The flags of each compilation of a source file, by the folder that its object goes to."""
    if not source.endswith((".simd.c", ".simd64.c")):
        return {"shared": [] if KERNELS in Path(source).parents else GLUE_FLAGS}
    types = (64, 32) if source.endswith(".simd.c") else (64,)
    return {
        f"{name}_f{bits}": [*flags, f"-DGIBBS_BITS={bits}"]
        for name, flags in simd_targets.items()
        for bits in types
    }


def is_stale(target: Path, command: str) -> bool:
    """Whether an object is older than a file that the compiler read for it, or had other flags."""
    try:
        rule = target.with_suffix(".d").read_text("utf-8", "replace").replace("\\\n", " ").split(": ", 1)[1]
        inputs = [Path(name.replace("\\ ", " ")) for name in re.findall(r"(?:\\ |\S)+", rule)]
        newest = max(path.stat().st_mtime_ns for path in inputs)
        former = target.with_suffix(".flags").read_bytes()
        return former != os.fsencode(command) or newest > target.stat().st_mtime_ns
    except (OSError, IndexError):
        return True


class BuildKernels(build_ext):
    """Compiles each variant of each source, in parallel and only if it is stale."""

    def run(self) -> None:
        if sys.platform == "win32":
            self.compiler = self.compiler or "mingw32"
            if self.compiler != "mingw32" or not (os.environ.get("CC") or shutil.which("gcc")):
                raise PlatformError(USE_MINGW)
        super().run()

    def build_extensions(self) -> None:
        for_windows = self.compiler.compiler_type == "mingw32"
        if for_windows and not self.accepts(WINDOWS_FLAGS, code=WINDOWS_PROBE):
            raise PlatformError(USE_MINGW)
        if os.environ.get("ARCHFLAGS", "").count("-arch") > 1:
            raise PlatformError("gibbs builds for one architecture at a time: name only one in ARCHFLAGS.")
        openmp = self.find_openmp()
        flags = [*FLAGS, *openmp, f"-I{KERNELS}", *(WINDOWS_FLAGS if for_windows else [])]
        # Python looks for no DLL on PATH, so the compiler's own libraries go inside.
        link_flags = ["-static"] if for_windows else []
        simd_targets = self.find_targets()
        extensions = cythonize(
            [extension_of(Path(extension.sources[0])) for extension in self.extensions],
            build_dir="build/cython",
            include_path=["src"],
            compiler_directives=DIRECTIVES,
            nthreads=min(CPUS, len(self.extensions)),
            quiet=True,
        )
        with ThreadPoolExecutor(CPUS) as pool:
            jobs = {
                source: [
                    pool.submit(self.compile_variant, source, folder, flags + extra + DEBUG_FLAGS)
                    for folder, extra in variants(source, simd_targets).items()
                ]
                for source in sorted({source for extension in extensions for source in extension.sources})
            }
        for extension in extensions:
            self.compiler.link_shared_object(
                [job.result() for source in extension.sources for job in jobs[source]],
                self.get_ext_fullpath(extension.name),
                libraries=[*self.get_libraries(extension), "m"],
                # A second module could bind to another library's OpenMP, and hang after a fork.
                extra_postargs=link_flags + (openmp if extension.name == "gibbs._core" else []),
            )

    def compile_variant(self, source: str, folder: str, flags: list[str]) -> str:
        directory = os.path.join(self.build_temp, folder)
        target = Path(self.compiler.object_filenames([source], output_dir=directory)[0])
        command = " ".join(self.compiler.compiler_so + flags)
        if self.force or is_stale(target, command):
            target.parent.mkdir(parents=True, exist_ok=True)
            record_inputs = ["-MMD", "-MF", str(target.with_suffix(".d"))]
            self.compiler.compile([source], output_dir=directory, extra_postargs=flags + record_inputs)
            target.with_suffix(".flags").write_bytes(os.fsencode(command))
        return str(target)

    def accepts(self, to_compile: list[str], to_link: list[str] | None = None, code: str = "int x;") -> bool:
        """Whether `code` builds. A refusal is an answer, so the compiler's complaint is not shown."""
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "probe.c").write_text(code + "\n")
            commands = [
                [
                    *self.compiler.compiler_so,
                    *to_compile,
                    "-c",
                    f"{folder}/probe.c",
                    "-o",
                    f"{folder}/probe.o",
                ],
                [*self.compiler.linker_so, f"{folder}/probe.o", *(to_link or []), "-o", f"{folder}/probe.so"],
            ]
            try:
                return all(subprocess.run(line, capture_output=True).returncode == 0 for line in commands)
            except FileNotFoundError as error:
                raise PlatformError(f"gibbs needs GCC or Clang, and {error.filename} is missing.") from None

    def find_targets(self) -> dict[str, list[str]]:
        """The compiler is asked, since it may build for another machine than this one."""
        is_x86 = self.accepts([], code="#ifndef __x86_64__\n#error\n#endif")
        return targets(is_x86, INTERLEAVE if self.accepts([*INTERLEAVE, "-Werror"]) else [])

    def find_openmp(self) -> list[str]:
        """The flags to compile and to link with OpenMP; without any, gibbs starts threads of its own."""
        # On macOS, two copies of LLVM's runtime crash a process, and PyTorch and scikit-learn bring one each.
        code = "#include <omp.h>\n#ifdef __APPLE__\n#error\n#endif\n"
        code += "int probe(void) { return omp_get_max_threads() + _OPENMP; }"
        return ["-fopenmp"] if self.accepts(["-fopenmp"], ["-fopenmp"], code) else []


def extension_of(pyx: Path) -> Extension:
    folders = " ".join(re.findall(r"^# kernels: (.*)$", pyx.read_text("utf-8"), re.MULTILINE)).split()
    c_files = [path for folder in folders for path in sorted((KERNELS / folder).glob("*.c"))]
    return Extension(".".join(pyx.with_suffix("").parts[1:]), [str(path) for path in [pyx, *c_files]])


# Cython's worker processes may import this file.
if __name__ == "__main__":
    if sys.platform == "darwin":
        # A universal Python would compile every file for both architectures, with the same flags.
        os.environ.setdefault("ARCHFLAGS", f"-arch {platform.machine()}")
    setup(
        cmdclass={"build_ext": BuildKernels},
        ext_modules=[extension_of(pyx) for pyx in sorted(Path("src").rglob("*.pyx"))],
    )
