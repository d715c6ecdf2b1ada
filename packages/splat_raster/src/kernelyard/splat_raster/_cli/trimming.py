"""The options of `convert` that leave parts of a scene out."""

import math
from argparse import ArgumentParser, Namespace

import torch

from .._formats.stored import Stored
from .._runtime import FileError


def add_trimming_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--crop",
        type=float,
        nargs=6,
        metavar=("X0", "Y0", "Z0", "X1", "Y1", "Z1"),
        help="keep the centres between these corners, in the coordinates that `info` prints",
    )
    add("--min-opacity", type=float, metavar="A", help="drop Gaussians that are fainter; 0 to 1")
    add("--max-scale", type=float, metavar="S", help="drop those with a larger standard deviation")
    add("--sh-degree", type=int, metavar="N", help="drop the harmonics above this degree")


def check_trimming_options(options: Namespace) -> None:
    if (box := options.crop) and not all(box[axis] <= box[axis + 3] for axis in range(3)):
        raise ValueError(f"--crop: expected the least x, y and z and then the greatest, got {box}")
    if options.min_opacity is not None and not 0 <= options.min_opacity <= 1:
        raise ValueError(f"--min-opacity: expected a number from 0 to 1, got {options.min_opacity}")
    if options.max_scale is not None and not options.max_scale > 0:
        raise ValueError(f"--max-scale: expected a number above 0, got {options.max_scale}")
    if options.sh_degree is not None and options.sh_degree < 0:
        raise ValueError(f"--sh-degree: expected 0 or more, got {options.sh_degree}")


def trimmed(scene: Stored, options: Namespace) -> Stored:
    if options.sh_degree is not None:
        scene = scene._replace(sh=scene.sh[:, : (min(options.sh_degree, scene.degree) + 1) ** 2])
    tests = {}
    if options.crop:
        corners = torch.tensor(options.crop, dtype=torch.float64).view(2, 3)
        least, most = corners - corners.new_tensor(scene.marks.origin)
        tests["--crop"] = ((least <= scene.means) & (scene.means <= most)).all(1)
    if options.min_opacity is not None:
        tests["--min-opacity"] = scene.opacities.sigmoid() >= options.min_opacity
    if options.max_scale is not None:
        tests["--max-scale"] = scene.scales.amax(1) <= math.log(options.max_scale)
    if not tests:
        return scene
    kept = torch.stack(list(tests.values())).all(0)
    if len(kept) and not kept.any():
        counts = ", ".join(f"{flag} keeps {int(passed.sum())}" for flag, passed in tests.items())
        raise FileError(options.scene, f"none of its {len(kept)} Gaussians would be left: {counts}")
    return scene.rows(kept)
