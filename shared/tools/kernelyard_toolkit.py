"""Chooses the CUDA compiler, or one to fetch, and says what to do where none will serve."""

import ctypes
import os
import platform
import shutil
import sys
from pathlib import Path

from kernelyard_compilers import OLDEST_CUDA, HostCompiler, Nvcc, UnusableError, pypi_nvcc

PYPI_CUDA = 13  # PyPI has no earlier compiler
# Pinned together: nvcc's own requirements admit a newer nvvm, whose output its ptxas rejects.
CUDA_13_0 = [
    "nvidia-cuda-nvcc==13.0.88",
    "nvidia-nvvm==13.0.88",
    "nvidia-cuda-crt==13.0.88",
    "nvidia-cuda-runtime==13.0.96",
    "nvidia-cuda-cccl==13.0.85",
]
CUDA_13_2 = [
    "nvidia-cuda-nvcc==13.2.86",
    "nvidia-nvvm==13.2.86",
    "nvidia-cuda-crt==13.2.86",
    "nvidia-cuda-runtime==13.2.86",
    "nvidia-cuda-cccl==13.2.86",
]
LAST_GLIBC_OF_CUDA_13_0 = (2, 41)  # later ones declare rsqrt, and not as its headers do
# With a g++ and a glibc of its own, this works whatever the machine's are.
CUDA_12_RECIPE = (
    "micromamba create -p ./cuda12 -c conda-forge cuda-version=12.8 cuda-nvcc-impl "
    "cuda-cudart-static cuda-cudart-dev cuda-cccl gxx=13 "
    f"sysroot_linux-{platform.machine().removeprefix('x86_')}=2.28"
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


def system_nvccs() -> list[Path]:
    """The nvcc under CUDA_HOME, then each one on PATH."""
    home = os.environ.get("CUDA_HOME")
    folders = [str(Path(home, "bin")), *os.get_exec_path()] if home else os.get_exec_path()
    found = (shutil.which("nvcc", path=folder) for folder in folders)
    return list(dict.fromkeys(Path(nvcc).absolute() for nvcc in found if nvcc))


def driver_major() -> int | None:
    """The newest CUDA major version that this machine's driver runs, if it has a driver."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return version.value // 1000 or None


def pypi_compiler(host: HostCompiler) -> list[str]:
    """The oldest that suits, because a driver cannot compile PTX from a later CUDA than its own."""
    return CUDA_13_0 if host.glibc <= LAST_GLIBC_OF_CUDA_13_0 else CUDA_13_2


def first_usable(
    paths: list[Path], host: HostCompiler, kept: Path
) -> tuple[Nvcc | None, list[str]]:
    """The first nvcc that works, and what is wrong with each one before it."""
    faults: list[str] = []
    for path in paths:
        try:
            return Nvcc(path, host, driver_major(), kept), faults
        except UnusableError as error:
            faults.append(f"{path} {error}")
    return None, faults


def _pypi_can_serve() -> bool:
    return sys.platform == "linux" and (driver_major() or PYPI_CUDA) >= PYPI_CUDA


def requirements_to_fetch(kept: Path) -> list[str]:
    """What an isolated build must install to have an nvcc that works.

    A machine's faults are left for the compiling step to report, since an sdist needs no compiler.
    """
    if not cuda_wanted() or not _pypi_can_serve():
        return []
    try:
        host = HostCompiler()
    except UnusableError:
        return []
    nvcc, _ = first_usable(system_nvccs(), host, kept)
    return [] if nvcc else pypi_compiler(host)


def _ways_on(host: HostCompiler, install: str) -> list[str]:
    driver = driver_major()
    ways = []
    if _pypi_can_serve() and not pypi_nvcc():
        pins = " ".join(pypi_compiler(host))
        ways += ["Build with isolation, which fetches an nvcc:", f"    {install}"]
        ways += ["Without isolation, install that nvcc first:", f"    pip install {pins}"]
    if sys.platform == "linux" and (driver or OLDEST_CUDA) >= OLDEST_CUDA:
        ways += ["Build with CUDA 12.8 and a g++ that suits it:", f"    {CUDA_12_RECIPE}"]
        ways += [f"    CUDA_HOME=$PWD/cuda12 CXX=$PWD/cuda12/bin/g++ {install}"]
    if driver and driver < PYPI_CUDA:
        ways += [f"Update the driver, which runs CUDA {driver}, to 580 or later. On Ubuntu:"]
        ways += ["    sudo ubuntu-drivers install nvidia:580 && sudo reboot", f"    {install}"]
    return [*ways, "Build for the CPU alone:", f"    KERNELYARD_CUDA=0 {install}"]


def choose_nvcc(host: HostCompiler, kept: Path, plugin: str) -> Nvcc:
    """The machine's own nvcc if one works, else PyPI's."""
    install = f"pip install ./packages/{plugin}"
    fetched = pypi_nvcc()
    nvcc, faults = first_usable(system_nvccs() + ([fetched] if fetched else []), host, kept)
    if nvcc is None:
        lines = [
            f"no nvcc {'here can build the CUDA kernels' if faults else 'was found'}.",
            *(f"  {fault}" for fault in faults),
            "Do one of these, in the root of a checkout.",
            *(f"  {way}" for way in _ways_on(host, install)),
        ]
        raise BuildError("\n".join(lines))
    for fault in faults:
        print(f"warning: passing over an nvcc: {fault}", file=sys.stderr)
    if driver_major() is None:  # as in a container's build, whose result may well meet a GPU
        print(
            "note: this machine has no NVIDIA driver, so it can run only the CPU kernels.\n"
            f"  The CUDA ones are built all the same, by {nvcc.path}.\n"
            f"  To leave them out, which is much quicker: KERNELYARD_CUDA=0 {install}\n"
            f"  To build them for one GPU: TORCH_CUDA_ARCH_LIST=8.6 {install}",
            file=sys.stderr,
        )
    return nvcc
