"""`kernelyard-splat render`."""

import math
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

from torch import Tensor

from .._captures.capture import View
from .._plugin import command_device
from .._rendering.pictures import as_bytes, camera_for, picture
from .._runtime import as_int, require_apart, require_writable
from .._scene import Cameras, Gaussians
from .._viewing.orbit import Orbit, along_cameras, around_scene
from .captures import SceneCapture, add_record_options
from .options import CAPTURE_HELP, add_antialiased, add_common, add_scene, beside, open_scene

SUMMARY = "draw a picture, a capture's views or an orbit"
LESS_MEMORY = "a smaller --size, or a larger --downscale"
_DEFAULT_LONG_SIDE = 1280
_MAX_SIDE = 16384
_MAX_FRAMES = 100_000


def size(text: str) -> tuple[int, int]:
    """Parses `--size`. argparse shows this function's name if it fails."""
    width, height = map(int, text.lower().split("x"))
    if not (0 < width <= _MAX_SIDE and 0 < height <= _MAX_SIDE):
        raise ArgumentTypeError(f"each side must be from 1 to {_MAX_SIDE}")
    return width, height


def axis(text: str) -> list[float]:
    """Parses `--up`, such as "-y", into a unit vector."""
    parts = re.fullmatch("([+-]?)([xyz])", text.lower())
    if not parts:
        raise ValueError(text)
    sign, name = parts.groups()
    vector = [0.0, 0.0, 0.0]
    vector["xyz".index(name)] = -1.0 if sign == "-" else 1.0
    return vector


def add_options(parser: ArgumentParser) -> None:
    add_scene(parser)
    add = parser.add_argument
    kinds = "a picture, a video of an orbit, or a folder of the capture's views or the orbit's"
    add("-o", "--output", type=Path, required=True, metavar="OUT", help=kinds)
    add("--overwrite", action="store_true", help="let frames replace files that are not ours")
    add("--capture", type=Path, help=f"whose cameras to use: {CAPTURE_HELP}")
    add("--size", type=size, metavar="WxH", help=f"({_DEFAULT_LONG_SIDE} on the longer side)")
    add("--frames", type=int, default=120, metavar="N", help="of an orbit (%(default)s)")
    add("--turn", type=float, default=0, metavar="DEGREES", help="where on the orbit a picture is")
    add("--up", type=axis, help="frame the scene anew, with this axis up: such as z, or --up=-y")
    add_common(parser)
    add_antialiased(parser)
    add_record_options(parser)


def _draw(options: Namespace, gaussians: Gaussians, cameras: Sequence[Cameras]) -> Iterator[Tensor]:
    """Yields each camera's picture as bytes, under a progress bar."""
    from tqdm import tqdm

    # None hides the bar unless there is a terminal.
    hidden = True if options.quiet or len(cameras) < 2 else None
    for camera in tqdm(cameras, unit="frame", disable=hidden):
        yield as_bytes(picture(gaussians, camera, options.background, options.antialiased))


def _file_stems(views: Sequence[View]) -> list[str]:
    """Names the renderings after their photographs, or numbers them if two names would clash.

    The prefix keeps a rendering from replacing its photograph.
    """
    from .._captures.renderings import VIEW_PREFIX

    stems = ["_".join(Path(view.name).with_suffix("").parts).replace("/", "") for view in views]
    if len(set(stems)) < len(stems):
        stems = [f"{number:05d}" for number in range(len(views))]
    return [VIEW_PREFIX + stem for stem in stems]


def _choose_orbit(options: Namespace, gaussians: Gaussians, source: SceneCapture | None) -> Orbit:
    if options.up:
        return around_scene(gaussians, options.up)
    if source:
        capture, _ = source.load(with_new_pictures=False)
        views = capture.train or capture.test
        return along_cameras(gaussians, [camera_for(gaussians, v.camera, v.origin) for v in views])
    saved = beside(options.scene, ".orbit.json")
    return Orbit.load(saved) if saved.is_file() else around_scene(gaussians, up=None)


def _default_size(aspect: float) -> tuple[int, int]:
    """The width and height for a ratio of them. Both are even, as video players prefer."""
    width = _DEFAULT_LONG_SIDE * min(1, aspect)
    height = _DEFAULT_LONG_SIDE * min(1, 1 / aspect)
    return 2 * round(width / 2), 2 * round(height / 2)


def run(options: Namespace) -> None:
    from .._viewing import outputs

    output = options.output
    frames = as_int("--frames", options.frames, 1, _MAX_FRAMES)
    if not math.isfinite(options.turn):
        raise ValueError(f"--turn: expected a finite number, got {options.turn}")
    to_folder = output.is_dir() or not (output.suffix or output.exists())
    if not to_folder:
        require_writable(output, outputs.PICTURE_ENDINGS + outputs.VIDEO_ENDINGS)
    device = command_device(options.device)
    scene, _, scene_files = open_scene(options)
    gaussians = scene.gaussians().to(device)
    source = SceneCapture(options) if options.capture else None
    inputs = [
        *scene_files,
        beside(options.scene, ".orbit.json"),
        *(source.files if source else []),
    ]

    def save_folder(stems: Sequence[str], cameras: Sequence[Cameras]) -> None:
        folder = outputs.checked_folder(output, stems, inputs=inputs, overwrite=options.overwrite)
        outputs.save_folder(folder, _draw(options, gaussians, cameras))

    if to_folder and source:
        capture, _ = source.load(with_new_pictures=True)
        views = sorted([*capture.train, *capture.test], key=lambda view: view.name)
        save_folder(_file_stems(views), [camera_for(gaussians, v.camera, v.origin) for v in views])
        return

    require_apart(inputs=inputs, outputs=[output])
    orbit = _choose_orbit(options, gaussians, source)
    width, height = options.size or _default_size(orbit.aspect)
    if not to_folder and output.suffix.lower() in outputs.PICTURE_ENDINGS:
        # On a full circle the phase is in proportion to the angle.
        camera = orbit._replace(sweep=360).camera(options.turn / 360, width, height)
        (image,) = _draw(options, gaussians, [camera])
        outputs.save_picture(output, image)
        return

    cameras = [orbit.camera(number / frames, width, height) for number in range(frames)]
    if to_folder:
        save_folder([f"{number:05d}" for number in range(frames)], cameras)
    else:
        outputs.save_video(output, _draw(options, gaussians, cameras), width, height)
