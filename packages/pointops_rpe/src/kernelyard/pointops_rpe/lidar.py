"""Classifying the LAS and LAZ tiles of a LiDAR survey. It needs the plugin's extra `lidar`."""

from ._runtime import require_libraries as _require_libraries

_require_libraries(__name__, "numpy", "laspy", "lazrs", "pyproj", "tqdm", extra="lidar")

from ._survey.labelling import label  # noqa: E402
from ._survey.model import Model  # noqa: E402
from ._survey.opening import check  # noqa: E402
from ._survey.scores import Scores  # noqa: E402
from ._survey.scoring import evaluate  # noqa: E402
from ._survey.training import train  # noqa: E402

__all__ = ["Model", "Scores", "check", "evaluate", "label", "train"]
