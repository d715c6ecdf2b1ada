"""The options that several subcommands share, and the files that they name."""

from argparse import ArgumentParser, BooleanOptionalAction
from pathlib import Path

from .._runtime import require_writable
from .reading import add_reading_options

SCENE_HELP = "a .ply, .compressed.ply, .splat or .spz file"
CAPTURE_HELP = "a COLMAP project, a transforms.json or its folder, or a folder of photographs"


def add_scene(parser: ArgumentParser) -> None:
    parser.add_argument("scene", type=Path, metavar="SCENE", help=SCENE_HELP)


def add_capture(parser: ArgumentParser) -> None:
    parser.add_argument("capture", type=Path, metavar="CAPTURE", help=CAPTURE_HELP)


def add_common(parser: ArgumentParser) -> None:
    """How to read a capture, and where to run."""
    add = parser.add_argument
    add_reading_options(parser)
    add("--device", help="cpu, cuda or cuda:N; by default a GPU if there is one")
    add("--quiet", action="store_true", help="show no progress bar")


def add_antialiased(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--antialiased", action=BooleanOptionalAction, help="by default, as the scene is marked"
    )


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the figures as one JSON object")


def beside(scene: Path, ending: str) -> Path:
    """A file that belongs to a scene, such as NAME.orbit.json for NAME.compressed.ply."""
    return scene.with_name(scene.stem.removesuffix(".compressed") + ending)


def require_writable_scene(path: Path) -> None:
    from .._formats.kinds import format_named

    format_named(str(path))
    require_writable(path)
