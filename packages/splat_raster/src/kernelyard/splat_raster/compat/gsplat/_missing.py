"""What gsplat has and the drop-in lacks. Programs import these names without always using them."""

from typing import Any, NoReturn

_2DGS = "2D Gaussian splatting"
_UNSCENTED = "the unscented transform and its lenses"
_SHARING = "sharing a scene among GPUs"
_HELPER = "this helper"

# For each of gsplat's modules, the names and what they belong to.
MISSING = {
    "gsplat.compression": {"PngCompression": "PNG compression"},
    "gsplat.cuda._torch_impl": {"accumulate": _HELPER},
    "gsplat.cuda._torch_impl_2dgs": {"accumulate_2dgs": _2DGS},
    "gsplat.cuda._wrapper": {
        "FThetaCameraDistortionParameters": _UNSCENTED,
        "FThetaPolynomialType": _UNSCENTED,
        "UnscentedTransformParameters": _UNSCENTED,
        "fully_fused_projection_2dgs": _2DGS,
        "fully_fused_projection_with_ut": _UNSCENTED,
        "rasterize_to_indices_in_range_2dgs": _2DGS,
        "rasterize_to_pixels_2dgs": _2DGS,
        "rasterize_to_pixels_eval3d": _UNSCENTED,
    },
    "gsplat.distributed": {
        "all_gather_int32": _SHARING,
        "all_gather_tensor_list": _SHARING,
        "all_to_all_int32": _SHARING,
        "all_to_all_tensor_list": _SHARING,
    },
    "gsplat.rendering": {
        "rasterization_2dgs": _2DGS,
        "rasterization_2dgs_inria_wrapper": _2DGS,
        "rasterization_inria_wrapper": _HELPER,
    },
    "gsplat.utils": {
        "depth_to_normal": _HELPER,
        "depth_to_points": _HELPER,
        "get_projection_matrix": _HELPER,
        "inverse_log_transform": _HELPER,
        "log_transform": _HELPER,
        "save_ply": _HELPER,
    },
}


def refusal(name: str, feature: str) -> Any:
    """A function that raises when it is called, or for a class's name, a class that does."""

    def refuse(*arguments: object, **options: object) -> NoReturn:
        raise NotImplementedError(
            f"{name}: Kernelyard's drop-in for gsplat does not have {feature}."
            " Install gsplat itself to use it"
        )

    return type(name, (), {"__init__": refuse}) if name[0].isupper() else refuse
