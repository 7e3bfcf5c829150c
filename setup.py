"""Builds the Cython kernels, and `src_c/table.c` once per instruction set and precision."""

import multiprocessing
import os
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

PLATFORM = sysconfig.get_platform()
IS_MACOS, IS_WINDOWS = PLATFORM.startswith("macosx"), PLATFORM.startswith("win")
HEADERS = sorted(map(str, Path("src_c").glob("*.h")))
# These come after CFLAGS, which often holds an -O2 that was not meant for us.
OPTIMISATION = os.environ.get("FASTLOGIT_OPTIMISATION", "-O3 -g0").split()
C_FLAGS = [*OPTIMISATION, "-std=gnu11", "-ffp-contract=fast", "-fvisibility=hidden"]
WARNINGS = ["-Wall", "-Wextra"] + ["-Werror"] * (os.environ.get("FASTLOGIT_WERROR") == "1")

# What x86-64 may have beyond its baseline, slowest first: (features, vector bits). Each also has
# FMA. Every other architecture has only its baseline, which on ARM is NEON.
X86_SETS = {
    "avx2": (["avx2"], 256),
    "avx512": (["avx512f", "avx512dq", "avx512bw", "avx512vl"], 512),
}


def compile_jobs() -> dict[str, tuple[str, list[str]]]:
    """The source and the flags of each object file."""
    flags: dict[str, list[str]] = {"baseline": []}
    offers = []
    # One command may compile for both of a Mac's architectures, and ARM then ignores these sets.
    has_x86 = IS_MACOS or PLATFORM.endswith(("x86_64", "amd64"))
    for name, (features, bits) in X86_SETS.items() if has_x86 else ():
        own = [*(f"-m{feature}" for feature in features), "-mfma"]
        own += [f"-mprefer-vector-width={bits}"] * (bits > 256)
        if IS_MACOS:
            own = ["-Qunused-arguments", *(w for flag in own for w in ("-Xarch_x86_64", flag))]
        flags[name] = [*own, "-DFL_X86_ONLY"]
        needs = "+".join(f"bit_{feature.upper()}" for feature in features)
        offers.append(f"OFFER_IF({name},{needs},{bits})")
    jobs = {"dispatch": ("src_c/dispatch.c", [f"-DFL_X86_SETS={''.join(offers)}"])}
    for name, own in flags.items():
        for bits in (32, 64):
            table = f"fl_{name}_{bits}"
            jobs[table] = "src_c/table.c", [*own, f"-DFL_BITS={bits}", f"-DFL_TABLE={table}"]
    return jobs


class BuildKernels(build_ext):
    def build_extensions(self) -> None:
        if IS_WINDOWS:
            self.use_clang()
        self.parallel = self.parallel or os.cpu_count()
        jobs = compile_jobs()
        with ThreadPoolExecutor(self.parallel) as pool:
            objects = list(pool.map(lambda name: self.compile_once(name, *jobs[name]), jobs))
        simd = next(each for each in self.extensions if each.name.endswith(".simd"))
        simd.extra_objects = objects
        simd.depends += objects
        super().build_extensions()

    def use_clang(self) -> None:
        """For MinGW-w64. MSVC lacks the vector extensions, and GCC misaligns AVX spills there."""
        from distutils.ccompiler import new_compiler  # setuptools supplies it.

        clang = [os.environ.get("CLANG", "clang"), "--target=x86_64-w64-mingw32"]
        compiler = [*clang, "-DMS_WIN64", "-fwrapv", *os.environ.get("CFLAGS", "").split()]
        linker = [*clang, "-shared", "-fuse-ld=lld", "-static-libgcc", "-s"]
        macros, self.compiler = (
            self.compiler.macros,
            new_compiler(compiler="unix", force=self.force),
        )
        self.compiler.macros = macros
        self.compiler.set_executables(
            compiler_so=compiler, linker_so=linker + os.environ.get("LDFLAGS", "").split()
        )
        # CFLAGS come first, so that they can name the headers of a Python to cross-compile for.
        self.compiler.set_include_dirs(self.include_dirs)
        self.compiler.set_library_dirs(self.library_dirs)
        self.compiler.set_libraries(self.libraries)

    def compile_once(self, name: str, source: str, flags: list[str]) -> str:
        folder = str(Path(self.build_temp, name))
        (target,) = self.compiler.object_filenames([source], output_dir=folder)
        newest = max(map(os.path.getmtime, [source, __file__, *HEADERS]))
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
    "freethreading_compatible": True,
}
# Where processes are not forked, each of Cython's workers would run this script again.
if PLATFORM.startswith("linux"):
    multiprocessing.set_start_method("fork", force=True)  # The default only until Python 3.13.
workers = os.cpu_count() if multiprocessing.get_start_method() == "fork" else 0
# The generated C holds NumPy's own declarations, which may not compile with another's headers.
generated = f"build/cython/numpy-{np.__version__}"
setup(
    ext_modules=cythonize(
        kernels, build_dir=generated, compiler_directives=directives, nthreads=workers
    ),
    cmdclass={"build_ext": BuildKernels},
)
