"""Runs compilers through ninja, in a folder that keeps the objects from one build to the next."""

import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path

_RULES = """\
rule compile
  command = $compiler -MMD -MF $out.d -c $in -o $out
  description = Compiling $in
  depfile = $out.d
  deps = gcc
rule link
  command = $linker $in $libraries -o $out
  description = Linking $out
"""


def _escaped_command(command: Sequence[str]) -> str:
    return shlex.join(command).replace("$", "$$")


def _escaped_path(path: str) -> str:
    return path.replace("$", "$$").replace(" ", "$ ").replace(":", "$:")


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


class Workspace:
    """One plugin's build folder. Use it in a `with` block, which shuts out other builds.

    The compilers read copies of the sources, which are rewritten only when their content changes.
    So an object stays valid when pip unpacks the same sources or headers in a new temporary
    folder, and it goes stale when a file changes without getting a newer time.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._statements = [_RULES]

    def __enter__(self) -> "Workspace":
        self.folder.mkdir(parents=True, exist_ok=True)
        self._lock = (self.folder / "lock").open("w")
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.close()

    def mirror(self, source: Path, name: str) -> None:
        """Makes the workspace's folder `name` hold the same files as `source`."""
        target = self.folder / name
        wanted = {target / f.relative_to(source): f for f in source.rglob("*") if f.is_file()}
        for copy in list(target.rglob("*")):
            if copy.is_file() and copy not in wanted:
                copy.unlink()
        for copy, original in wanted.items():
            content = original.read_bytes()
            if not copy.is_file() or copy.read_bytes() != content:
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(content)

    def files(self, folder: str, pattern: str) -> list[str]:
        """The files at any depth of a mirrored folder, relative to the workspace."""
        found = (self.folder / folder).rglob(pattern)
        return sorted(str(file.relative_to(self.folder)) for file in found)

    def add_object(self, source: str, compiler: Sequence[str], version: str) -> str:
        """Returns the object's name. Each command and compiler version has its own object."""
        output = f"objects/{source}.{_digest(compiler, version)}.o"
        self._statements.append(
            f"build {_escaped_path(output)}: compile {_escaped_path(source)}\n"
            f"  compiler = {_escaped_command(compiler)}\n"
        )
        return output

    def add_library(
        self, objects: Sequence[str], linker: Sequence[str], libraries: Sequence[str], script: str
    ) -> Path:
        """Returns where the shared library will be. `script` is the linker's version script."""
        linker = [*linker, f"-Wl,--version-script={script}"]
        self._statements.append(
            f"build module.so: link {' '.join(map(_escaped_path, objects))} | {script}\n"
            f"  linker = {_escaped_command(linker)}\n"
            f"  libraries = {_escaped_command(libraries)}\n"
        )
        return self.folder / "module.so"

    def build(self, ninja: str, environment: Mapping[str, str]) -> bool:
        """Brings everything up to date, and returns whether that succeeded."""
        (self.folder / "build.ninja").write_text("".join(self._statements))
        jobs = os.environ.get("MAX_JOBS")  # ninja's own choice heeds a container's share of cores
        command = [ninja, "-j", jobs] if jobs else [ninja]
        return not subprocess.run(command, cwd=self.folder, env=os.environ | environment).returncode


def find_ninja() -> str | None:
    """This Python's own ninja, else the one on PATH. Another version would rebuild everything."""
    return shutil.which("ninja", path=sysconfig.get_path("scripts")) or shutil.which("ninja")
