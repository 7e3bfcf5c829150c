import sys
from pathlib import Path

from helpers import run_python

import fastlogit


def test_import_loads_numpy_only():
    code = "import sys; old = set(sys.modules); import fastlogit; print(*set(sys.modules) - old)"
    loaded = {name.partition(".")[0] for name in run_python(code).split()}
    others = {name for name in loaded - sys.stdlib_module_names if "cython" not in name}
    assert others == {"fastlogit", "numpy"}


def test_every_compiled_module_has_a_stub():
    package = Path(fastlogit.__file__).parent
    stubs = [file.with_name(file.name.partition(".")[0] + ".pyi") for file in package.rglob("*.so")]
    assert stubs
    assert [stub for stub in stubs if not stub.exists()] == []
