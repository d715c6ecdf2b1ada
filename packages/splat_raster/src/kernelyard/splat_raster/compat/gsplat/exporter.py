"""gsplat's writer of scene files."""

import io
import os

from torch import Tensor

from ..._formats.stored import as_stored
from ..._runtime import (
    as_path,
    replacing,
    require_choice,
    require_libraries,
    require_shape,
    require_tensors,
)
from ..._scene import Gaussians
from .._errors import their_names

__all__ = ["export_splats"]

_ENDINGS = {"ply": ".ply", "splat": ".splat", "ply_compressed": ".compressed.ply"}


def export_splats(
    means: Tensor,
    scales: Tensor,
    quats: Tensor,
    opacities: Tensor,
    sh0: Tensor,
    shN: Tensor,
    format: str = "ply",
    save_to: str | os.PathLike[str] | None = None,
) -> bytes:
    """A file's bytes, which also go to `save_to` if it is given.

    The scales are logarithms and the opacities logits. Gaussians that are not finite are left out.
    """
    require_libraries("export_splats", "numpy", extra="train")
    from ..._formats.kinds import format_named

    require_choice("format", format, *_ENDINGS)
    path = None if save_to is None else as_path("save_to", save_to)
    require_tensors(means=means, opacities=opacities, shN=shN)
    require_shape("sh0", sh0, *means.shape[:1], 1, 3)
    gaussians = Gaussians(
        means, quats, scales, opacities, sh=sh0, sh_rest=shN, log_scales=True, logit_opacity=True
    )
    with their_names({"sh": "sh0", "sh_rest": "shN"}):
        scene = as_stored(gaussians)
    if scene.sh.shape[1] != 1 + shN.shape[1]:
        raise ValueError(f"shN: expected whole degrees (0, 3, 8, 15...), got {shN.shape[1]}")
    if format == "splat":  # which holds no harmonics; upstream drops them without a warning
        scene = scene._replace(sh=scene.sh[:, :1])
    scene = scene.only_finite()

    file, write = io.BytesIO(), format_named(f"scene{_ENDINGS[format]}").write
    assert write is not None
    write(file, scene)
    if path:
        with replacing(path) as unfinished:
            unfinished.write_bytes(file.getbuffer())
    return file.getvalue()
