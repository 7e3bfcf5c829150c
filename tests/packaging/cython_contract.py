"""A contract for import-linter, which by itself reads only Python files."""

import re
from importlib.util import resolve_name
from pathlib import Path

from importlinter import Contract, ContractCheck, fields, output

IMPORT = re.compile(r"^\s*(?:from (\S+) c?import \(?\s*(\w+)|c?import (\S+))", re.MULTILINE)


def files_of(module):
    path = Path(*module.split("."))
    pattern = "*" if path.is_dir() else path.name
    folder = path if path.is_dir() else path.parent
    return [file for end in (".py", ".pyx", ".pxd") for file in folder.glob(pattern + end)]


def imports_of(file):
    for origin, name, plain in IMPORT.findall(file.read_text()):
        module = resolve_name(origin or plain, ".".join(file.parent.parts))
        if module.startswith("fastlogit"):
            yield f"{module}.{name}" if files_of(f"{module}.{name}") else module


class ForbiddenInCython(Contract):
    """Every chain of `import` and `cimport` from `source` stays within it, or within `allowed`."""

    source = fields.StringField()
    allowed = fields.ListField(subfield=fields.StringField())

    def check(self, graph, verbose):
        homes = tuple(f"{module}." for module in (self.source, *self.allowed))
        files, breaches = files_of(self.source), []
        assert files, f"{self.source} has no files."
        for file in files:
            for module in imports_of(file):
                if not f"{module}.".startswith(homes):
                    breaches.append(f"{file} imports {module}")
                else:
                    files += [each for each in files_of(module) if each not in files]
        return ContractCheck(kept=not breaches, metadata={"breaches": breaches})

    def render_broken_contract(self, check):
        for breach in check.metadata["breaches"]:
            output.print_error(breach)
