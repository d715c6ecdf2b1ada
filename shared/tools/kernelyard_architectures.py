"""Decides which GPUs to compile for."""

import re
import sys

from kernelyard_toolkit import BuildError

DEFAULT_ARCHS = ["75", "80", "86", "89", "90", "100", "120"]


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


def gencode_flags(archs: list[tuple[str, bool]]) -> list[str]:
    flags = [f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch, _ in archs]
    return flags + [
        f"-gencode=arch=compute_{arch},code=compute_{arch}" for arch, ptx in archs if ptx
    ]


def describe_archs(archs: list[tuple[str, bool]]) -> str:
    return " ".join(re.sub(r"(\d[af]?)$", r".\1", arch) + "+PTX" * ptx for arch, ptx in archs)
