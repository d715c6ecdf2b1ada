"""Finds the CUDA compiler and decides which GPUs to compile for."""

import ctypes
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

# Pinned together: nvcc's own requirements admit a newer nvvm, whose output its ptxas rejects.
PYPI_COMPILER = [
    "nvidia-cuda-nvcc==13.0.88",
    "nvidia-nvvm==13.0.88",
    "nvidia-cuda-crt==13.0.88",
    "nvidia-cuda-runtime==13.0.96",
    "nvidia-cuda-cccl==13.0.85",
]
DEFAULT_ARCHS = ["75", "80", "86", "89", "90", "100", "120"]
CUDA_12_RECIPE = (
    "micromamba create -p ./cuda12 -c conda-forge cuda-version=12.8 cuda-nvcc-impl "
    "cuda-cudart-static cuda-cudart-dev cuda-cccl"
)


class BuildError(SystemExit):
    """Ends the build with a message and no traceback."""

    def __init__(self, message: str) -> None:
        super().__init__(f"error: {message}")


def cuda_wanted() -> bool:
    choice = os.environ.get("KERNELYARD_CUDA") or "1"
    if choice not in ("0", "1"):
        raise BuildError(f"KERNELYARD_CUDA: expected 0 or 1, got {choice!r}")
    return choice == "1"


def system_nvcc() -> Path | None:
    # A CUDA_HOME that holds only the run-time libraries is common, so the search goes on.
    if (home := os.environ.get("CUDA_HOME")) and (nvcc := Path(home, "bin", "nvcc")).is_file():
        return nvcc
    found = shutil.which("nvcc")
    return Path(found) if found else None


def pypi_nvcc() -> Path | None:
    candidates = (Path(entry, "nvidia", "cu13", "bin", "nvcc") for entry in sys.path)
    return next((nvcc for nvcc in candidates if nvcc.is_file()), None)


def driver_major() -> int | None:
    """The newest CUDA major version that this machine's driver runs, if it has a driver."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return version.value // 1000 or None


def check_driver(compiler: int, driver: int | None) -> None:
    if driver is not None and driver < compiler:
        raise BuildError(
            f"this machine's driver runs CUDA {driver}, but the compiler is CUDA {compiler}. "
            f"Get an older one with `{CUDA_12_RECIPE}` and set CUDA_HOME to that folder, "
            "or set KERNELYARD_CUDA=0 for a CPU-only build."
        )


def choose_archs(requested: str, supported: list[str]) -> list[tuple[str, bool]]:
    """(architecture, with PTX) pairs, from a list in TORCH_CUDA_ARCH_LIST's notation."""
    if not requested.strip():
        archs = [arch for arch in DEFAULT_ARCHS if arch in supported]
        return [(arch, arch == archs[-1]) for arch in archs]
    chosen = []
    for entry in requested.replace(";", " ").replace(",", " ").split():
        match = re.fullmatch(r"(\d+)\.(\d)([af]?)(\+PTX)?", entry)
        if not match:
            raise BuildError(
                f"TORCH_CUDA_ARCH_LIST: expected entries like 8.6 or 9.0+PTX, got {entry!r}"
            )
        arch = match[1] + match[2]
        # Containers export long lists that start with GPUs which these kernels never run on.
        if arch in supported and int(arch) >= int(DEFAULT_ARCHS[0]):
            chosen.append((arch + match[3], bool(match[4])))
        else:
            print(f"warning: TORCH_CUDA_ARCH_LIST: cannot build for {entry}", file=sys.stderr)
    if not chosen:
        raise BuildError(
            f"TORCH_CUDA_ARCH_LIST: nothing in {requested!r} is both 7.5 or later "
            "and known to this nvcc"
        )
    return chosen


class Toolkit:
    """One nvcc, its static run-time library, and the architectures of this build."""

    def __init__(self) -> None:
        nvcc = system_nvcc() or pypi_nvcc()
        if nvcc is None:
            raise BuildError(
                "no nvcc was found. Build with isolation, which fetches one, or set CUDA_HOME, "
                f"or `pip install {' '.join(PYPI_COMPILER)}`, "
                "or set KERNELYARD_CUDA=0 for a CPU-only build."
            )
        self.nvcc = nvcc
        self.version = self._ask(r"release (\d.*)", "--version")[0]
        major = int(self.version.split(".")[0])
        if major < 12:
            raise BuildError(f"{nvcc} is CUDA {major}; set CUDA_HOME to CUDA 12 or later")
        check_driver(major, driver_major())
        supported = self._ask(r"sm_(\d+)", "--list-gpu-code")
        self.archs = choose_archs(os.environ.get("TORCH_CUDA_ARCH_LIST", ""), supported)

    def _ask(self, pattern: str, *arguments: str) -> list[str]:
        answer = subprocess.run(
            [self.nvcc, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ).stdout
        if found := re.findall(pattern, answer):
            return found
        raise BuildError(f"`{self.nvcc} {' '.join(arguments)}` said: {answer}")

    def _setting(self, name: str) -> str:
        """Asks nvcc for one of its own variables, since the nvcc on PATH may be a wrapper."""
        return self._ask(rf"#\$ {name}=(.*)", "--dryrun", "-c", "probe.cu")[0].strip()

    def invocation(self) -> tuple[str, dict[str, str]]:
        """The command that runs this nvcc, and the environment variables that it needs.

        A compiler from PyPI lies in a new temporary folder for each build. Objects can be kept
        only if no command names that folder, and its headers count as the system's.
        """
        if self.nvcc != pypi_nvcc():
            return str(self.nvcc.absolute()), {}
        headers = re.findall(r'"-I([^"]*)"', self._setting("INCLUDES"))
        searched = {"PATH": [str(self.nvcc.parent)], "CPLUS_INCLUDE_PATH": headers}
        return "nvcc", {
            name: os.pathsep.join(filter(None, [*folders, os.environ.get(name)]))
            for name, folders in searched.items()
        }

    def static_runtime(self) -> Path:
        top = Path(self._setting("TOP"))
        for folder in ("lib", "lib64", "targets/*/lib", "lib/*-linux-gnu", "../*-linux-gnu"):
            for library in top.glob(f"{folder}/libcudart_static.a"):
                return library
        raise BuildError(f"the CUDA toolkit at {top} has no libcudart_static.a")

    def gencode_flags(self) -> list[str]:
        flags = [f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch, _ in self.archs]
        return flags + [
            f"-gencode=arch=compute_{arch},code=compute_{arch}" for arch, ptx in self.archs if ptx
        ]

    def describe_archs(self) -> str:
        return " ".join(
            re.sub(r"(\d[af]?)$", r".\1", arch) + "+PTX" * ptx for arch, ptx in self.archs
        )
