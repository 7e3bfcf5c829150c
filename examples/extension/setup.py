from Cython.Build import cythonize
from setuptools import Extension, setup

import fastlogit

include = [fastlogit.get_include()]
from_cython = Extension("from_cython", ["from_cython.pyx"], include_dirs=include)
from_c = Extension("from_c", ["from_c.c"], include_dirs=include)
setup(ext_modules=[*cythonize(from_cython, build_dir="build"), from_c])
