"""What a timing depends on: the CPU, the instruction set, threads, BLAS and versions."""

import contextlib
import platform
import re
from importlib import metadata, util
from pathlib import Path

import knnkern
from knnkern import _kernels
from knnkern._engine.threads import resolve_threads

_PACKAGES = ("numpy", "numba", "scipy", "scikit-learn")


def describe_machine() -> dict[str, str]:
    """Needs no extra, so that ``knnkern info`` works on any install."""
    facts = {
        "CPU": _cpu_name(),
        "Instruction set": _kernels.active.ISA,
        "Supported sets": ", ".join(_kernels.supported_isas()),
        "Threads": str(resolve_threads()),
        "BLAS": _blas(),
        "System": platform.platform(),
        "Python": platform.python_version(),
        "knnkern": knnkern.__version__,
    }
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            facts[package] = metadata.version(package)
    return facts


def _cpu_name() -> str:
    with contextlib.suppress(OSError):
        cpuinfo = Path("/proc/cpuinfo").read_text()
        fields = dict(re.findall(r"^(model name|cpu family|model)\s*: (.+)$", cpuinfo, re.M))
        if len(fields) == 3:  # Virtual machines blur the name, but not the numbers.
            return "{model name} (family {cpu family}, model {model})".format_map(fields)
    return platform.processor() or platform.machine()


def _blas() -> str:
    if util.find_spec("threadpoolctl") is None:
        return "unknown without threadpoolctl"
    from threadpoolctl import threadpool_info

    libraries = [library for library in threadpool_info() if library["user_api"] == "blas"]
    # SciPy's wheel brings a second copy, which the ladder never calls.
    libraries = [found for found in libraries if "numpy.libs" in found["filepath"]] or libraries
    names = {
        f"{found['internal_api']} {found['version']}, {found.get('architecture', 'default')} kernel"
        for found in libraries
    }
    return "; ".join(sorted(names)) or "not reported"
