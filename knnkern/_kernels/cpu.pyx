"""What this CPU supports, and how much of it this process is asked to use."""
from libc.stdlib cimport getenv, strtol

cdef extern from "cpu.h":
    enum: HAS_AVX2, HAS_AVX_VNNI, HAS_AVX512, HAS_NEON
    int cpu_features()
    long cpu_l2_bytes()


def instruction_sets():
    """The levels that this CPU can run, slowest first."""
    flags = {"avx2": HAS_AVX2, "avx_vnni": HAS_AVX_VNNI, "avx512": HAS_AVX512, "neon": HAS_NEON}
    return ["portable"] + [name for name, flag in flags.items() if cpu_features() & flag]


def l2_bytes():
    """One core's level 2 cache, or a modest one where the CPU does not say."""
    cdef long size = cpu_l2_bytes()
    return min(size, 4 << 20) if size > 0 else 512 << 10


def openmp_threads():
    """The first number in OMP_NUM_THREADS, or 0. `os.environ` is too slow for a small call."""
    cdef const char* setting = getenv("OMP_NUM_THREADS")
    return max(0, strtol(setting, NULL, 10)) if setting else 0
