"""Fail unless the installed knnkern has its type hints and exactly the levels expected.

A level that fails to compile is left out without failing the build, so only this notices.
Arguments name the levels that are expected to be missing.
"""

import platform
import sys
from importlib import metadata

LEVELS = {"x86_64": {"avx2", "avx_vnni", "avx512"}, "aarch64": {"neon"}, "arm64": {"neon"}}

files = metadata.files("knnkern")
built = {
    file.name.partition(".")[0]
    for file in files
    if file.parent.name == "isa" and file.suffix in (".so", ".pyd")
}
expected = {"portable", *LEVELS.get(platform.machine(), ())} - set(sys.argv[1:])
if built != expected:
    sys.exit(f"built {sorted(built)}, but expected {sorted(expected)}")
if missing := {"py.typed", "portable.pyi"} - {file.name for file in files}:
    sys.exit(f"the package lacks {sorted(missing)}")
