"""The C++ compiler and an nvcc: what each is, and whether they work together."""

import hashlib
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

OLDEST_CUDA = 12
# Beside the two compilers themselves, these decide whether a kernel compiles.
_NVCC_SETTINGS = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "CPATH", "CPLUS_INCLUDE_PATH"]


class UnusableError(Exception):
    """Says why a compiler cannot serve, in words that follow its name."""


def _output_of(*command: str | Path, source: str = "", cwd: str | None = None) -> str:
    try:
        result = subprocess.run(
            command,
            input=source,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            cwd=cwd,
        )
    except OSError as error:
        raise UnusableError(f"does not run: {error.strerror}") from None
    if result.returncode:
        lines = result.stdout.strip().splitlines() or [f"exit status {result.returncode}"]
        errors = [line for line in lines if re.search(r"\b(error|fatal)\b", line)]
        raise UnusableError(f"fails: {(errors or lines)[0].strip()}")
    return result.stdout


class HostCompiler:
    """The C++ compiler of CXX. Its macros describe the target, which may not be this machine."""

    def __init__(self) -> None:
        self.command = shlex.split(os.environ.get("CXX", "")) or ["g++"]
        self.version = _output_of(*self.command, "--version")
        listed = _output_of(*self.command, "-E", "-dM", "-xc++", "-", source="#include <climits>")
        self.macros: dict[str, str] = dict(re.findall(r"#define (\w+) (.*)", listed))

    @property
    def glibc(self) -> tuple[int, int]:
        """The version of the headers that it reads, or (0, 0) for another C library."""
        return int(self.macros.get("__GLIBC__", 0)), int(self.macros.get("__GLIBC_MINOR__", 0))

    @property
    def for_nvcc(self) -> str:
        """The flag that has nvcc use it. That takes one word, so a wrapper like ccache is lost."""
        return f"-ccbin={self.command[-1]}"


def pypi_nvcc() -> Path | None:
    candidates = (Path(entry, "nvidia", "cu13", "bin", "nvcc") for entry in sys.path)
    return next((nvcc.absolute() for nvcc in candidates if nvcc.is_file()), None)


class Nvcc:
    """An nvcc that has compiled a kernel with the host's compiler and headers.

    `driver` is the newest CUDA that the machine's driver runs, if it has one. `kept` is a folder
    that remembers each trial that passed, since pip runs setup.py three times for one build.
    """

    def __init__(self, path: Path, host: HostCompiler, driver: int | None, kept: Path) -> None:
        self.path, self._host = path, host
        self.version = self._ask(r"release (\d.*)", "--version")[0]
        release = self.version.split(",")[0]
        major = int(release.split(".")[0])
        if major < OLDEST_CUDA:
            raise UnusableError(f"is CUDA {release}, and the kernels need {OLDEST_CUDA}.0 or later")
        if driver is not None and driver < major:
            raise UnusableError(f"is CUDA {release}, but this machine's driver runs CUDA {driver}")
        self._try_an_empty_kernel(kept)
        self.static_runtime = self._find_static_runtime()

    def known_archs(self) -> list[str]:
        return self._ask(r"sm_(\d+)", "--list-gpu-code")

    def invocation(self) -> tuple[str, dict[str, str]]:
        """The command that runs this nvcc, and the environment variables that it needs.

        A compiler from PyPI lies in a new temporary folder for each build. Objects can be kept
        only if no command names that folder, and its headers count as the system's.
        """
        if self.path != pypi_nvcc():
            return str(self.path), {}
        headers = re.findall(r'"-I([^"]*)"', self._setting("INCLUDES"))
        searched = {"PATH": [str(self.path.parent)], "CPLUS_INCLUDE_PATH": headers}
        return "nvcc", {
            name: os.pathsep.join(filter(None, [*folders, os.environ.get(name)]))
            for name, folders in searched.items()
        }

    def _ask(self, pattern: str, *arguments: str) -> list[str]:
        answer = _output_of(self.path, *arguments)
        if found := re.findall(pattern, answer):
            return found
        raise UnusableError(f"answers `{' '.join(arguments)}` with: {answer.strip()}")

    def _setting(self, name: str) -> str:
        """Asks nvcc for one of its own variables, since the nvcc on PATH may be a wrapper."""
        dry_run = (self._host.for_nvcc, "--dryrun", "-c", "empty.cu")
        return self._ask(rf"#\$ {name}=(.*)", *dry_run)[0].strip()

    def _try_an_empty_kernel(self, kept: Path) -> None:
        """nvcc includes its headers and glibc's in any file, so this shows whether they clash."""
        settings = [os.environ.get(name) for name in _NVCC_SETTINGS]
        trial = (self.path, self.version, sorted(self._host.macros.items()), settings)
        passed = kept / hashlib.sha256(repr(trial).encode()).hexdigest()[:12]
        if passed.exists():
            return
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "empty.cu").write_text("__global__ void empty() {}\n")
            try:
                _output_of(
                    self.path, self._host.for_nvcc, "-std=c++17", "-c", "empty.cu", cwd=folder
                )
            except UnusableError as error:
                raise UnusableError(f"is given an empty kernel, and {error}") from None
        kept.mkdir(parents=True, exist_ok=True)
        passed.touch()

    def _find_static_runtime(self) -> Path:
        top = Path(self._setting("TOP"))
        for folder in ("lib", "lib64", "targets/*/lib", "lib/*-linux-gnu", "../*-linux-gnu"):
            for library in top.glob(f"{folder}/libcudart_static.a"):
                return library
        raise UnusableError(f"has no libcudart_static.a in {top}")
