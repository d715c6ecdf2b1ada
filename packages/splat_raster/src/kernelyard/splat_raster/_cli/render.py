"""`kernelyard-splat render`."""

import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from torch import Tensor

from .._captures.capture import View
from .._captures.endings import ORBIT_ENDING
from .._formats.marks import Marks
from .._plugin import command_device
from .._rendering.pictures import as_bytes, camera_for
from .._runtime import FileError, as_int, require_apart, require_writable
from .._scene import NO_ORIGIN, Cameras, Gaussians
from .._viewing.framing import MAX_FRAMES, MAX_SIDE, resized, unclipped
from .._viewing.layers import Layers, depth_as_grey, nearest_depth
from .._viewing.orbit import size_of_scene
from .cameras import cameras_of, choose_orbit
from .captures import SceneCapture, add_record_options
from .options import (
    CAPTURE_HELP,
    add_antialiased,
    add_common,
    add_scene,
    add_up,
    beside,
    open_scene,
)

SUMMARY = "draw a picture, a capture's views, a camera path or an orbit"
LESS_MEMORY = "a smaller --size, or a larger --downscale"
_DEFAULT_LONG_SIDE = 1280

_Kind = Literal["picture", "video", "folder", "array"]


class _Shoot(NamedTuple):
    """The frames to draw."""

    cameras: list[Cameras]
    stems: list[str] | None = None
    """Of their files in a folder, unless they are numbered."""
    rate: int | None = None
    files: Sequence[Path] = ()
    """Of a camera path."""


def size(text: str) -> tuple[int, int]:
    """Parses `--size`. argparse shows this function's name if it fails."""
    width, height = map(int, text.lower().split("x"))
    if not (0 < width <= MAX_SIDE and 0 < height <= MAX_SIDE):
        raise ArgumentTypeError(f"each side must be from 1 to {MAX_SIDE}")
    return width, height


def add_options(parser: ArgumentParser) -> None:
    add_scene(parser)
    add = parser.add_argument
    kinds = "a picture, a video, a folder of frames, or a .npy of their exact values"
    add("-o", "--output", type=Path, required=True, metavar="OUT", help=kinds)
    add("--overwrite", action="store_true", help="let frames replace files that are not ours")
    add_cameras = parser.add_mutually_exclusive_group().add_argument
    add_cameras("--capture", type=Path, help=f"whose cameras to use: {CAPTURE_HELP}")
    paths = "follow the cameras of a transforms.json, or of nerfstudio's camera_path.json"
    add_cameras("--path", type=Path, metavar="FILE", help=paths)
    sizes = f"of a frame (the cameras' own; for an orbit, {_DEFAULT_LONG_SIDE} on the longer side)"
    add("--size", type=size, metavar="WxH", help=sizes)
    add("--frames", type=int, default=120, metavar="N", help="of an orbit (%(default)s)")
    add("--turn", type=float, default=0, metavar="DEGREES", help="where on the orbit a picture is")
    add_up(parser)
    add("--depth", action="store_true", help="draw depth in place of colours")
    add("--alpha", action="store_true", help="add a channel of alpha, in place of the background")
    add_common(parser)
    add_antialiased(parser)
    add_record_options(parser)


def _checked_kind(options: Namespace) -> _Kind:
    from .._viewing import outputs

    output, ending = options.output, options.output.suffix.lower()
    if output.is_dir() or not (ending or output.exists()):
        return "folder"
    require_writable(
        output, (*outputs.PICTURE_ENDINGS, *outputs.VIDEO_ENDINGS, outputs.ARRAY_ENDING)
    )
    if options.alpha and ending in outputs.OPAQUE_ENDINGS:
        raise FileError(output, "it cannot hold --alpha; write a .png, .webp, .npy or a folder")
    if ending == outputs.ARRAY_ENDING:
        return "array"
    return "video" if ending in outputs.VIDEO_ENDINGS else "picture"


def _file_stems(views: Sequence[View]) -> list[str]:
    """Names the renderings after their photographs, or numbers them if two names would clash.

    The prefix keeps a rendering from replacing its photograph.
    """
    from .._captures.renderings import VIEW_PREFIX

    stems = ["_".join(Path(view.name).with_suffix("").parts).replace("/", "") for view in views]
    if len(set(stems)) < len(stems):
        stems = [f"{number:05d}" for number in range(len(views))]
    return [VIEW_PREFIX + stem for stem in stems]


def _default_size(aspect: float) -> tuple[int, int]:
    """The width and height for a ratio of them. Both are even, as video players prefer."""
    width = _DEFAULT_LONG_SIDE * min(1, aspect)
    height = _DEFAULT_LONG_SIDE * min(1, 1 / aspect)
    return 2 * round(width / 2), 2 * round(height / 2)


def _of_views(source: SceneCapture, gaussians: Gaussians) -> _Shoot:
    capture, _ = source.load(with_new_pictures=True)
    views = sorted([*capture.train, *capture.test], key=lambda view: view.name)
    return _Shoot(cameras_of(views, gaussians), _file_stems(views))


def _on_orbit(
    options: Namespace, kind: _Kind, gaussians: Gaussians, marks: Marks, source: SceneCapture | None
) -> _Shoot:
    views: Sequence[View] = ()
    if source and not options.up:
        capture, _ = source.load(with_new_pictures=False)
        views = capture.train or capture.test
    orbit = choose_orbit(options, gaussians, marks, cameras_of(views, gaussians))
    width, height = options.size or _default_size(orbit.aspect)
    if kind == "picture":  # on a full circle the phase is in proportion to the angle
        return _Shoot([orbit._replace(sweep=360).camera(options.turn / 360, width, height)])
    phases = (number / options.frames for number in range(options.frames))
    return _Shoot([orbit.camera(phase, width, height) for phase in phases])


def _on_path(options: Namespace, kind: _Kind, gaussians: Gaussians, file: Path) -> _Shoot:
    from .._viewing.paths import read_path

    if options.up or options.turn:
        raise FileError(file, "its cameras are followed as they are, so leave out --up and --turn")
    cameras, rate, pictures = read_path(file, options.size)
    scene_size = size_of_scene(gaussians)
    shown = cameras[:1] if kind == "picture" else cameras
    placed = [unclipped(camera_for(gaussians, camera, NO_ORIGIN), scene_size) for camera in shown]
    return _Shoot(placed, rate=rate, files=[file, *pictures])


def _draw(options: Namespace, gaussians: Gaussians, cameras: Sequence[Cameras]) -> Iterator[Tensor]:
    """Yields each camera's frame, under a progress bar."""
    from tqdm import tqdm

    layers = Layers(depth=options.depth, alpha=options.alpha, background=options.background)
    # None hides the bar unless there is a terminal.
    hidden = True if options.quiet or len(cameras) < 2 else None
    for camera in tqdm(cameras, unit="frame", disable=hidden):
        yield layers.draw(gaussians, camera)


def _in_grey(frames: Iterable[Tensor]) -> Iterator[Tensor]:
    """The first frame that shows anything sets the scale of them all, or a video would flicker."""
    white = None
    for frame in frames:
        white = white or nearest_depth(frame)
        yield depth_as_grey(frame, white or 1)
    if white:
        print(f"a grey level of g stands for a depth of {white:.6g} * 255 / g")


def _write(
    options: Namespace, kind: _Kind, gaussians: Gaussians, shoot: _Shoot, inputs: Sequence[Path]
) -> None:
    from .._viewing import outputs

    output, cameras = options.output, shoot.cameras
    width, height = options.size or (cameras[0].width, cameras[0].height)
    if options.size or kind != "folder":  # only a folder's frames can differ in size
        cameras = [resized(camera, width, height) for camera in cameras]
    if kind != "folder":
        require_apart(inputs=inputs, outputs=[output])
    frames = _draw(options, gaussians, cameras)
    images = map(as_bytes, _in_grey(frames) if options.depth else frames)
    if kind == "array":
        outputs.save_array(output, frames, len(cameras))
    elif kind == "video":
        outputs.save_video(output, images, width=width, height=height, rate=shoot.rate)
    elif kind == "picture":
        (image,) = images
        outputs.save_picture(output, image)
    else:
        stems = shoot.stems or [f"{number:05d}" for number in range(len(cameras))]
        folder = outputs.checked_folder(output, stems, inputs=inputs, overwrite=options.overwrite)
        outputs.save_folder(folder, images)


def run(options: Namespace) -> None:
    from .._viewing.paths import is_only_a_path

    as_int("--frames", options.frames, 1, MAX_FRAMES)
    if not math.isfinite(options.turn):
        raise ValueError(f"--turn: expected a finite number, got {options.turn}")
    kind = _checked_kind(options)
    device = command_device(options.device)
    scene, _, inputs = open_scene(options)
    gaussians = scene.gaussians().marked(antialiased=options.antialiased).to(device)

    path = options.capture if options.capture and is_only_a_path(options.capture) else options.path
    source = SceneCapture(options) if options.capture and not path else None
    inputs.append(beside(options.scene, ORBIT_ENDING))
    if source:  # before its pictures are read, which takes long
        inputs += source.files
        require_apart(inputs=inputs, outputs=[] if kind == "folder" else [options.output])

    if path:
        shoot = _on_path(options, kind, gaussians, path)
    elif source and kind in ("folder", "array"):
        shoot = _of_views(source, gaussians)
    else:
        shoot = _on_orbit(options, kind, gaussians, scene.marks, source)
    _write(options, kind, gaussians, shoot, [*inputs, *shoot.files])
