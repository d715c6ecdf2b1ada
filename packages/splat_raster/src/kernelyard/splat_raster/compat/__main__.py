"""Runs a program on the drop-ins: `python -m kernelyard.splat_raster.compat PROGRAM ARGUMENTS`."""

from .._runtime.launcher import launch
from ._install_gsplat import VERSIONS

if __name__ == "__main__":
    launch(
        "kernelyard.splat_raster.compat",
        replaces=["diff_gaussian_rasterization", "fused_ssim", "gsplat", "simple_knn"],
        choices={"gsplat_version": VERSIONS},
    )
