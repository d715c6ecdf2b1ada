"""One web page that holds a scene and a viewer. Importing this module imports viser."""

import warnings
from pathlib import Path

import numpy as np
from torch import Tensor

from .._formats.stored import Stored, as_rgb, joined
from .._formats.transforms import as_rotations
from .._runtime import replacing
from .orbit import Orbit
from .server import LOOPBACK, serving
from .stage import Stage

_MAX_SCALE = 250.0  # on the stage; the page holds its square in half precision
_MAX_GAUSSIANS = 2**23  # their text must fit in one of JavaScript's strings
# Chromium starts no module worker from a blob in a page that is opened from disk, and viser then
# draws the Gaussians unsorted. If it is refused at once, viser starts its worker from a data URL.
_REFUSE_BLOB_WORKERS = """<script>
if (location.protocol === "file:") window.Worker = class extends Worker {
  constructor(url, options) {
    if (String(url).startsWith("blob:") && options?.type === "module") throw new TypeError(url);
    super(url, options);
  }
};
</script>"""


def _on_stage(scene: Stored, stage: Stage) -> list[Tensor]:
    """The centres, covariances, colours and opacities, as viser takes them."""
    scales = (scene.scales.double().exp() / stage.unit).clamp(max=_MAX_SCALE)
    axes = stage.axes @ as_rotations(scene.quats) * scales[:, None]
    colours, opacities = as_rgb(scene.sh).clamp(0, 1), scene.opacities.sigmoid()[:, None]
    return [stage.from_scene(scene.means).float(), (axes @ axes.mT).float(), colours, opacities]


def without_harmonics(scene: Stored) -> Stored:
    """What a page holds. It shares no harmonics with the scene, so their memory can be freed."""
    scene = scene.for_quantising(degree=0)
    return scene._replace(sh=scene.sh.clone())


def save_page(path: Path, scene: Stored, orbit: Orbit) -> None:
    """Writes a result of `without_harmonics`. The page opens where the orbit starts."""
    if not 0 < len(scene.means) <= _MAX_GAUSSIANS:
        count = len(scene.means)
        raise ValueError(f"{path}: a page holds 1 to {_MAX_GAUSSIANS} Gaussians, got {count}")
    if scene.marks.antialiased:
        warnings.warn(f"{path.name} is drawn without the scene's antialiasing", stacklevel=2)
    stage = Stage.around(orbit)
    parts = joined((_on_stage(block, stage) for block in scene.blocks()), len(scene.means))
    with serving(orbit, host=LOOPBACK, port=0) as server:  # viser records pages only on a server
        server.scene.set_background_image(np.zeros((1, 1, 3), np.uint8))
        server.scene.add_gaussian_splats("/scene", *(part.numpy() for part in parts))
        page = server.scene.as_html(dark_mode=True)
    with replacing(path) as unfinished:
        unfinished.write_text(
            page.replace("</head>", _REFUSE_BLOB_WORKERS + "</head>", 1), encoding="utf-8"
        )
