"""Build one kernel module for each instruction set, and the other Cython modules.

KNNKERN_BUILD_ISAS, such as "avx2,avx512", limits the levels built beside the portable one.
"""

import os
import sysconfig
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

LEVELS = Path("knnkern/_kernels/isa")
AVX2 = ["-mavx2", "-mfma", "-mf16c", "-mbmi", "-mbmi2"]
AVX512 = [f"-mavx512{part}" for part in ("f", "bw", "dq", "vl", "vnni", "vpopcntdq")]
X86_LEVELS = {
    "avx2": (32, AVX2),
    "avx_vnni": (32, [*AVX2, "-mavxvnni"]),
    "avx512": (64, [*AVX2, *AVX512, "-mprefer-vector-width=512"]),
}
ARM_LEVELS = {"neon": (16, ["-march=armv8.2-a+dotprod"])}
GNU_FLAGS = [
    # A fused multiply-add would change the bits of a distance.
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fno-strict-aliasing",
    "-fno-wrapv",
    # GCC 12.2 can rewrite a loop's address with a base of 0, take that for a null pointer, and
    # then drop every call of the function.
    "-fno-delete-null-pointer-checks",
    # Kernels specialise by passing constants to inline functions.
    "-DCYTHON_INLINE=inline __attribute__((always_inline))",
    # Nothing else is inlined, so that each long loop has the registers to itself.
    "-fno-inline",
]
NUMPY_API = ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")
MSVC_FLAGS = ["/FIwindows.h", "/Dsched_yield=SwitchToThread"]


def extension(source, macros=(), flags=()):
    return Extension(
        ".".join(source.with_suffix("").parts),
        [str(source)],
        include_dirs=[numpy.get_include(), str(source.parent)],
        define_macros=[NUMPY_API, *macros],
        extra_compile_args=list(flags),
    )


def kernel(level, vector_bytes=0, flags=()):
    return extension(LEVELS / f"{level}.pyx", [("VECTOR_BYTES", str(vector_bytes))], flags)


def extensions():
    target = sysconfig.get_platform()
    levels = {}
    if target.endswith("x86_64"):
        levels = X86_LEVELS
    elif target.endswith(("aarch64", "-arm64")) and not target.startswith("win"):
        levels = ARM_LEVELS
    if wanted := os.environ.get("KNNKERN_BUILD_ISAS"):
        names = set(wanted.split(","))
        if not names <= {"portable", *levels}:
            raise SystemExit(f"KNNKERN_BUILD_ISAS may name {', '.join(['portable', *levels])}")
        levels = {name: level for name, level in levels.items() if name in names}
    yield kernel("portable")
    for level, (vector_bytes, flags) in levels.items():
        yield kernel(level, vector_bytes, flags)
    yield from map(extension, sorted(Path("knnkern").glob("*/*.pyx")))


class BuildExtensions(build_ext):
    def build_extensions(self):
        self.parallel = self.parallel or os.cpu_count()
        # A compiler that is too old for one level still builds the others. This is set here
        # because cythonize drops it.
        for extension in self.extensions:
            extension.optional = extension.name.rpartition(".")[2] in X86_LEVELS | ARM_LEVELS
        flags = (["-O1", "-g1"] if self.debug else ["-O3", "-g0"]) + GNU_FLAGS
        for extension in self.extensions:
            is_msvc = self.compiler.compiler_type == "msvc"
            extension.extra_compile_args[:0] = MSVC_FLAGS if is_msvc else flags
        super().build_extensions()


setup(
    cmdclass={"build_ext": BuildExtensions},
    ext_modules=cythonize(
        list(extensions()),
        build_dir="build",
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "cdivision": True,
            "cpow": True,
            "auto_pickle": False,
        },
    ),
)
