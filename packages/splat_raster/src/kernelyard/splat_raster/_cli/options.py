"""The options that several subcommands share, and the files that they name."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from .._captures.capture import Capture
from .._captures.load import DEFAULT_HOLDOUT, load_capture
from .._runtime import staging

SCENE_HELP = "a .ply, .compressed.ply, .splat or .spz file"
CAPTURE_HELP = "a COLMAP project, a transforms.json or its folder, or a folder of photographs"
_NAMED_COLOURS = {"black": "0,0,0", "white": "1,1,1"}


def colour(text: str) -> tuple[float, ...]:
    """Parses `--background`. argparse shows this function's name if it fails."""
    return tuple(float(part) for part in _NAMED_COLOURS.get(text.lower(), text).split(","))


def add_scene(parser: ArgumentParser) -> None:
    parser.add_argument("scene", type=Path, metavar="SCENE", help=SCENE_HELP)


def add_capture(parser: ArgumentParser) -> None:
    parser.add_argument("capture", type=Path, metavar="CAPTURE", help=CAPTURE_HELP)


def add_common(parser: ArgumentParser) -> None:
    """How to read a capture, and where to run."""
    add = parser.add_argument
    add("--downscale", type=float, metavar="N", help="of the photographs (to 1600 pixels)")
    add(
        "--holdout",
        type=int,
        default=DEFAULT_HOLDOUT,
        metavar="N",
        help="every Nth is a test; 0 for none (%(default)s)",
    )
    add("--background", type=colour, default=(0, 0, 0), help="black, white, or R,G,B in 0..1")
    add("--device", help="cpu, cuda or cuda:N; by default a GPU if there is one")
    add("--quiet", action="store_true", help="show no progress bar")


def add_antialiased(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--antialiased", action="store_true", help="for scenes that were trained so"
    )


def beside(scene: Path, ending: str) -> Path:
    """A file that belongs to a scene, such as NAME.orbit.json for NAME.compressed.ply."""
    return scene.with_name(scene.stem.removesuffix(".compressed") + ending)


def read_capture(options: Namespace, scene: Path) -> Capture:
    """Loads the capture that the options name. Any poses that it finds are kept beside `scene`."""
    return load_capture(
        options.capture,
        downscale=options.downscale,
        holdout=options.holdout,
        background=options.background,
        workspace=beside(scene, ".poses"),
    )


def require_writable(path: Path, endings: Sequence[str] = ()) -> None:
    """Raises for an output file that could not be written, so that no long job is wasted."""
    if endings and path.suffix.lower() not in endings:
        raise ValueError(f"{path}: expected a name that ends in {', '.join(endings)}")
    if path.is_dir():
        raise ValueError(f"{path}: it is a folder")
    with staging(path):  # makes a folder beside it, as writing will
        pass


def require_writable_scene(path: Path) -> None:
    from .._formats.kinds import format_named

    format_named(str(path))
    require_writable(path)
