"""The options that several subcommands share, and the files that they name."""

from argparse import Action, ArgumentParser, Namespace
from pathlib import Path

from .._captures.load import DEFAULT_HOLDOUT
from .._runtime import require_writable

SCENE_HELP = "a .ply, .compressed.ply, .splat or .spz file"
CAPTURE_HELP = "a COLMAP project, a transforms.json or its folder, or a folder of photographs"
_NAMED_COLOURS = {"black": "0,0,0", "white": "1,1,1"}


def colour(text: str) -> tuple[float, ...]:
    """Parses `--background`. argparse shows this function's name if it fails."""
    return tuple(float(part) for part in _NAMED_COLOURS.get(text.lower(), text).split(","))


class _Given(Action):
    """Stores the value, and adds the option to `given`: what is asked for outranks a record."""

    def __call__(
        self, parser: ArgumentParser, options: Namespace, value: object, flag: str | None = None
    ) -> None:
        setattr(options, self.dest, value)
        options.given |= {self.dest}


def add_scene(parser: ArgumentParser) -> None:
    parser.add_argument("scene", type=Path, metavar="SCENE", help=SCENE_HELP)


def add_capture(parser: ArgumentParser) -> None:
    parser.add_argument("capture", type=Path, metavar="CAPTURE", help=CAPTURE_HELP)


def add_common(parser: ArgumentParser) -> None:
    """How to read a capture, and where to run."""
    add = parser.add_argument
    parser.set_defaults(given=frozenset())
    add(
        "--downscale",
        action=_Given,
        type=float,
        metavar="N",
        help="of the photographs (to 1600 pixels)",
    )
    add(
        "--holdout",
        action=_Given,
        type=int,
        default=DEFAULT_HOLDOUT,
        metavar="N",
        help="every Nth is a test; 0 for none (%(default)s)",
    )
    add(
        "--background",
        action=_Given,
        type=colour,
        default=(0, 0, 0),
        help="black, white, or R,G,B in 0..1",
    )
    add("--device", help="cpu, cuda or cuda:N; by default a GPU if there is one")
    add("--quiet", action="store_true", help="show no progress bar")


def add_antialiased(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--antialiased", action="store_true", help="for scenes that were trained so"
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
