"""The options that several subcommands share, and the files that they name."""

import importlib.util
import re
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path

from .._formats.axes import SPZ_AXES
from .._formats.stored import Loaded
from .._runtime import FileError, require_writable
from .reading import add_reading_options

SCENE_HELP = "a .ply, .compressed.ply, .splat, .spz, .sog, .glb or .gltf file"
OUTPUT_HELP = f"{SCENE_HELP}; FOLDER/meta.json for an unzipped SOG; or an .html page"
CAPTURE_HELP = (
    "a COLMAP project, a transforms.json or its folder, a folder of photographs, or a video"
)


def add_scene(parser: ArgumentParser) -> None:
    parser.add_argument(
        "scene", type=Path, metavar="SCENE", help=f"{SCENE_HELP}, or SOG's meta.json"
    )
    add_spz_axes(parser)


def add_spz_axes(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--spz-axes",
        choices=list(SPZ_AXES),
        type=str.lower,
        metavar="AXES",
        help="of an .spz that does not say: rub (right, up, back) by default, or a PLY's rdf",
    )


def open_scene(options: Namespace) -> Loaded:
    from .._formats.kinds import read_scene

    return read_scene(options.scene, spz_axes=options.spz_axes)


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


def axis(text: str) -> list[float]:
    """Parses `--up`, such as "-y", into a unit vector."""
    parts = re.fullmatch("([+-]?)([xyz])", text.lower())
    if not parts:
        raise ValueError(text)
    sign, name = parts.groups()
    vector = [0.0, 0.0, 0.0]
    vector["xyz".index(name)] = -1.0 if sign == "-" else 1.0
    return vector


def add_up(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--up", type=axis, help="frame the scene anew, with this axis up: such as z, or --up=-y"
    )


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the figures as one JSON object")


def beside(scene: Path, ending: str) -> Path:
    """A file that belongs to a scene, such as NAME.orbit.json for NAME.compressed.ply."""
    return scene.with_name(scene.stem.removesuffix(".compressed") + ending)


def require_viser() -> None:
    """The command's usual line for a missing library would name the wrong extra."""
    if importlib.util.find_spec("viser") is None:
        raise ImportError("it needs viser; install the package with its extra [view]")


def require_writable_scene(path: Path, *, may_be_several_files: bool = False) -> None:
    from .._formats.kinds import is_several_files

    if is_several_files(path) and not may_be_several_files:  # it raises for an unknown ending
        raise FileError(path, "only `convert` writes an unzipped SOG; write a .sog here")
    require_writable(path)
