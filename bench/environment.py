"""Holds every peer to gibbs's threads and instruction set. It must run before any of them is imported."""

import os

THREADS = 2
FOR_AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",  # also the width of torch.compile's vectors
    "TORCHINDUCTOR_CPP_MARCH": "haswell",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "NUMBA_CPU_NAME": "skylake",
    "NUMBA_CPU_FEATURES": "",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"):
    os.environ[variable] = str(THREADS)
# In powers of 2 of cycles. By default OpenBLAS spins for a tenth of a second, into the next contender's turn.
os.environ["OPENBLAS_THREAD_TIMEOUT"] = "24"
os.environ["JAX_ENABLE_X64"] = "1"
if os.environ.get("GIBBS_SIMD") == "avx2":
    os.environ.update(FOR_AVX2)
if hasattr(os, "sched_setaffinity"):
    # XLA sizes its pool by affinity alone.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])
