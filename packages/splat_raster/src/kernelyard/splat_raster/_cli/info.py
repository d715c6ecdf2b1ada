"""`kernelyard-splat info`."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from .options import CAPTURE_HELP, SCENE_HELP, add_json, add_spz_axes

SUMMARY = "describe a scene or a capture"
LESS_MEMORY = "a machine with more"


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="PATH", help=f"{SCENE_HELP}; or {CAPTURE_HELP}")
    add_spz_axes(parser)
    add_json(parser)


def _is_capture(path: Path) -> bool:
    from .._captures.layouts import VIDEO_SUFFIXES
    from .._formats.sog_files import META

    is_named_so = path.suffix.lower() in (".json", *VIDEO_SUFFIXES) and path.name.lower() != META
    return path.is_dir() or is_named_so


def _as_text(value: object) -> str:
    match value:
        case None | [] | "":
            return "none"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return f"{value:.10g}"
        case list():
            return ("; " if isinstance(value[0], dict) else " ").join(map(_as_text, value))
        case dict():
            return ", ".join(f"{name} {_as_text(part)}" for name, part in value.items())
    return str(value)


def run(options: Namespace) -> None:
    from .._formats.kinds import read_scene
    from .._viewing.facts import of_capture, of_scene

    if _is_capture(options.path):
        facts = of_capture(options.path)
    else:
        facts = of_scene(read_scene(options.path, spz_axes=options.spz_axes))
    if options.json:
        print(json.dumps(facts))
        return
    width = max(map(len, facts))
    for name, value in facts.items():
        print(f"{name.replace('_', ' '):{width}}  {_as_text(value)}")
