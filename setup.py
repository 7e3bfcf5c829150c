"""Builds the Cython kernels, and `src_c/table.c` once per instruction set and precision."""

import os
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

HEADERS = sorted(map(str, Path("src_c").glob("*.h")))
# These come after CFLAGS, which often holds an -O2 that was not meant for us.
OPTIMISATION = os.environ.get("FASTLOGIT_OPTIMISATION", "-O3 -g0").split()
C_FLAGS = [*OPTIMISATION, "-std=gnu11", "-ffp-contract=fast", "-fvisibility=hidden"]
WARNINGS = ["-Wall", "-Wextra"] + ["-Werror"] * (os.environ.get("FASTLOGIT_WERROR") == "1")


def instruction_sets() -> dict[str, list[str]]:
    """Names and compiler flags. `src_c/dispatch.c` offers the same names."""
    platform = sysconfig.get_platform()
    if platform.endswith(("aarch64", "arm64")):
        return {"neon": []}
    if not platform.endswith("x86_64"):
        return {"baseline": []}
    avx512 = ["-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl", "-mprefer-vector-width=512"]
    return {"avx512": [*avx512, "-mfma"], "avx2": ["-mavx2", "-mfma"], "baseline": []}


class BuildKernels(build_ext):
    def build_extensions(self) -> None:
        self.parallel = self.parallel or os.cpu_count()
        jobs = {"dispatch": ("src_c/dispatch.c", [])}
        for name, flags in instruction_sets().items():
            for bits in (32, 64):
                table = f"fl_{name}_{bits}"
                jobs[table] = "src_c/table.c", [*flags, f"-DFL_BITS={bits}", f"-DFL_TABLE={table}"]
        with ThreadPoolExecutor(self.parallel) as pool:
            objects = list(pool.map(lambda name: self.compile_once(name, *jobs[name]), jobs))
        simd = next(each for each in self.extensions if each.name.endswith(".simd"))
        simd.extra_objects = objects
        simd.depends += objects
        super().build_extensions()

    def compile_once(self, name: str, source: str, flags: list[str]) -> str:
        folder = str(Path(self.build_temp, name))
        (target,) = self.compiler.object_filenames([source], output_dir=folder)
        newest = max(map(os.path.getmtime, [source, *HEADERS]))
        if self.force or not os.path.exists(target) or os.path.getmtime(target) < newest:
            self.compiler.compile([source], folder, extra_postargs=C_FLAGS + WARNINGS + flags)
        return target


kernels = Extension(
    "*",
    ["fastlogit/**/*.pyx"],
    include_dirs=["src_c", "fastlogit/include", np.get_include()],
    define_macros=[
        ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
        ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION"),
    ],
    extra_compile_args=[*OPTIMISATION, "-fno-math-errno"],
    depends=["src_c/primitives.h", "fastlogit/include/fastlogit.h"],
)
directives = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "initializedcheck": False,
    "cdivision": True,
    "auto_pickle": False,
}
setup(
    ext_modules=cythonize(kernels, build_dir="build/cython", compiler_directives=directives),
    cmdclass={"build_ext": BuildKernels},
)
