"""Builds revisions, and keeps each build under the hash of its sources."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parents[2]
CACHE = ROOT / "build" / "revisions"
SOURCES = ("fastlogit", "src_c", "setup.py", "pyproject.toml")


def git(*arguments: str, **environment: str) -> bytes:
    command = ["git", *arguments]
    result = subprocess.run(command, cwd=ROOT, env=os.environ | environment, stdout=subprocess.PIPE)
    if result.returncode:
        sys.exit(f"git {' '.join(arguments)} failed.")
    return result.stdout


def working_tree() -> str:
    """A git tree of the sources as they are now. The real index is left alone."""
    with TemporaryDirectory() as folder:
        index = {"GIT_INDEX_FILE": str(Path(folder, "index"))}
        git("add", "--", *SOURCES, "README.md", **index)
        return git("write-tree", **index).decode().strip()


def build(revision: str) -> Path:
    """A folder from which that revision of fastlogit can be imported."""
    digest = hashlib.sha256(git("ls-tree", revision, "--", *SOURCES)).hexdigest()[:16]
    target = CACHE / f"{digest}-{sys.implementation.cache_tag}"
    if not target.exists():
        print(f"Building {revision}...", file=sys.stderr)
        CACHE.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=CACHE) as folder:  # An interrupted build leaves nothing.
            archive, source, site = (Path(folder, name) for name in ("tree.tar", "source", "site"))
            git("archive", f"--output={archive}", revision)
            shutil.unpack_archive(archive, source)
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-build-isolation"]
            subprocess.run([*pip, "--no-deps", "--target", site, source], check=True, stdout=2)
            site.rename(target)
    return target
