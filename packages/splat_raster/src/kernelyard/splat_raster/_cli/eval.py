"""`kernelyard-splat eval`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from .._captures.capture import Capture
from .._formats.files import load
from .._plugin import choose_device
from .._scene import Gaussians
from .._training.views import evaluate
from .options import (
    add_antialiased,
    add_capture,
    add_common,
    add_scene,
    read_capture,
    require_writable,
)

SUMMARY = "score a scene on a capture's held-out views"


def add_options(parser: ArgumentParser) -> None:
    add_scene(parser)
    add_capture(parser)
    parser.add_argument("-o", "--output", type=Path, help="a picture of views beside renderings")
    add_common(parser)
    add_antialiased(parser)


def run(options: Namespace) -> None:
    from .._viewing import outputs

    if options.output:
        require_writable(options.output, outputs.PICTURE_ENDINGS)
    gaussians = load(options.scene).to(choose_device(options.device))
    capture = read_capture(options, options.scene)
    report(gaussians, capture, antialiased=options.antialiased, comparison=options.output)


def report(
    gaussians: Gaussians, capture: Capture, *, antialiased: bool, comparison: Path | None
) -> None:
    """Prints a scene's scores, and saves a `comparison` of photographs and renderings."""
    from .._viewing import outputs

    views, kind = (capture.test, "held-out") if capture.test else (capture.train, "training")
    scores = evaluate(gaussians, views, background=capture.background, antialiased=antialiased)
    print(f"{len(views)} {kind} views: PSNR {scores.psnr:.2f} dB, SSIM {scores.ssim:.3f}")
    if comparison:
        sheet = outputs.side_by_side(gaussians, views, capture.background, antialiased)
        outputs.save_picture(comparison, sheet)
        print(f"photographs beside renderings: {comparison}")
