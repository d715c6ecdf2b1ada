"""Rendering and training 3D Gaussians, on CUDA and the CPU."""

from . import compat, reference
from ._captures.capture import Capture, View
from ._captures.load import load_capture
from ._formats.files import load, save
from ._plugin import backend, check_indices
from ._rendering.loss import image_loss, ssim
from ._rendering.render import render
from ._rendering.stages import bin_tiles, project, rasterize, spherical_harmonics
from ._runtime import allow_loading as _allow_loading
from ._scene import Cameras, Gaussians
from ._scene import MarkedGaussians as _MarkedGaussians
from ._training.recipe import Recipe
from ._training.run import train
from ._training.scoring import evaluate
from ._training.trainer import Trainer
from ._training.views import Scores
from ._types import GAUSPLAT, GSPLAT, INRIA, Dialect, Projection, Raster, Rendering, TileLists

__all__ = [
    "GAUSPLAT",
    "GSPLAT",
    "INRIA",
    "Cameras",
    "Capture",
    "Dialect",
    "Gaussians",
    "Projection",
    "Raster",
    "Recipe",
    "Rendering",
    "Scores",
    "TileLists",
    "Trainer",
    "View",
    "backend",
    "bin_tiles",
    "check_indices",
    "compat",
    "evaluate",
    "image_loss",
    "load",
    "load_capture",
    "project",
    "rasterize",
    "reference",
    "render",
    "save",
    "spherical_harmonics",
    "ssim",
    "train",
]

_allow_loading(
    Cameras,
    Capture,
    Dialect,
    Gaussians,
    _MarkedGaussians,
    Projection,
    Raster,
    Recipe,
    Rendering,
    Scores,
    TileLists,
    View,
    compat.diff_gaussian_rasterization.GaussianRasterizationSettings,
    compat.gausplat.BackwardOutputs,
    compat.gausplat.Outputs,
    compat.gsplat.DefaultStrategy,
    compat.gsplat.MCMCStrategy,
    compat.gsplat.Strategy,
)
