"""What the commands of `kernelyard-splat` do."""

import math
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

from ._captures.capture import Capture
from ._captures.load import load_capture
from ._formats.files import load, save
from ._formats.kinds import writer_for
from ._plugin import choose_device
from ._rendering.pictures import picture
from ._runtime import as_int, launched, staging
from ._scene import Cameras, Gaussians
from ._training.recipe import Recipe
from ._training.run import train
from ._training.views import evaluate
from ._viewing import outputs
from ._viewing.orbit import Orbit, along_cameras, around_scene

_LONG_SIDE = 1280


def _beside(scene: Path, ending: str) -> Path:
    """A scene's files share its name, whatever its format."""
    return scene.with_name(scene.stem.removesuffix(".compressed") + ending)


def _capture(options: Namespace, scene: Path) -> Capture:
    return load_capture(
        options.capture, downscale=options.downscale, holdout=options.holdout,
        background=options.background, workspace=_beside(scene, ".poses"),
    )  # fmt: skip


def _require_file_name(path: Path, endings: Sequence[str] = ()) -> None:
    """Before any long work."""
    if endings and path.suffix.lower() not in endings:
        raise ValueError(f"{path}: expected a name that ends in {', '.join(endings)}")
    if path.is_dir():
        raise ValueError(f"{path}: it is a folder")
    with staging(path):
        pass


def _report(gaussians: Gaussians, capture: Capture, antialiased: bool, path: Path | None) -> None:
    views, kind = (capture.test, "held-out") if capture.test else (capture.train, "training")
    psnr, ssim = evaluate(gaussians, views, background=capture.background, antialiased=antialiased)
    print(f"{len(views)} {kind} views: PSNR {psnr:.2f} dB, SSIM {ssim:.3f}")
    if path:
        sheet = outputs.side_by_side(gaussians, views, capture.background, antialiased)
        outputs.save_picture(path, sheet)
        print(f"photographs beside renderings: {path}")


def run_train(options: Namespace) -> None:
    output = options.output
    writer_for(str(output))
    _require_file_name(output)
    if options.deterministic:
        torch.use_deterministic_algorithms(True)
    with launched(choose_device(options.device)) as (ranks, device):
        names = ("steps", "strategy", "max_gaussians", "sh_degree", "seed")
        batch = ranks.count if options.batch is None else options.batch
        recipe = Recipe(batch=batch, **{name: getattr(options, name) for name in names})
        with ranks.first_ahead(device):  # it may have poses to find, which the others then read
            capture = _capture(options, output)
        checkpoint, start = _beside(output, ".checkpoint"), time.monotonic()
        gaussians = train(
            capture, recipe, device=device, checkpoint=checkpoint, group=ranks.group,
            checkpoint_seconds=options.checkpoint_seconds, progress=not options.quiet,
        )  # fmt: skip
    if ranks.rank:
        return
    save(output, gaussians)
    checkpoint.unlink(missing_ok=True)
    print(f"{output}: {len(gaussians.means):,} Gaussians, in {time.monotonic() - start:.0f} s")
    cameras = [view.camera for view in capture.train]
    along_cameras(gaussians, cameras).save(_beside(output, ".orbit.json"))
    _report(gaussians, capture, False, _beside(output, ".views.jpg"))


def run_eval(options: Namespace) -> None:
    if options.output:
        _require_file_name(options.output, outputs.PICTURES)
    gaussians = load(options.scene).to(choose_device(options.device))
    _report(gaussians, _capture(options, options.scene), options.antialiased, options.output)


def run_convert(options: Namespace) -> None:
    writer_for(str(options.output))
    if options.output.exists() and options.output.samefile(options.scene):
        raise ValueError(f"{options.output}: it is the input too; choose another output")
    _require_file_name(options.output)
    save(options.output, load(options.scene))


def _orbit(options: Namespace, gaussians: Gaussians) -> Orbit:
    if options.capture and not options.up:
        cameras = [view.camera for view in _capture(options, options.scene).train]
        return along_cameras(gaussians, cameras)
    saved = _beside(options.scene, ".orbit.json")
    if saved.is_file() and not options.up:
        return Orbit.load(saved)
    return around_scene(gaussians, options.up)


def run_render(options: Namespace) -> None:
    output, frames = options.output, as_int("--frames", options.frames, 1, 100_000)
    if not math.isfinite(options.turn):
        raise ValueError(f"--turn: expected a finite number, got {options.turn}")
    to_folder = output.is_dir() or not (output.suffix or output.exists())
    if not to_folder:
        _require_file_name(output, outputs.PICTURES + outputs.VIDEOS)
    gaussians = load(options.scene).to(choose_device(options.device))

    def drawn(cameras: Sequence[Cameras]) -> Iterator[Tensor]:
        for camera in tqdm(
            cameras, unit="frame", disable=options.quiet or len(cameras) < 2 or None
        ):
            yield outputs.as_bytes(
                picture(gaussians, camera, options.background, options.antialiased)
            )

    if to_folder and options.capture:
        capture = _capture(options, options.scene)
        views = sorted([*capture.train, *capture.test], key=lambda view: view.name)
        # The prefix keeps them from replacing the photographs.
        stems = ["render_" + "_".join(Path(view.name).with_suffix("").parts) for view in views]
        if len(set(stems)) < len(stems):
            stems = [f"render_{number:05d}" for number in range(len(views))]
        stems = [stem.replace("/", "") for stem in stems]
        outputs.save_folder(output, zip(stems, drawn([v.camera for v in views]), strict=True))
        return
    orbit = _orbit(options, gaussians)
    shares = min(1, orbit.aspect), min(1, 1 / orbit.aspect)
    width, height = options.size or (2 * round(_LONG_SIDE * share / 2) for share in shares)
    if not to_folder and output.suffix.lower() in outputs.PICTURES:
        (image,) = drawn([orbit._replace(sweep=360).camera(options.turn / 360, width, height)])
        outputs.save_picture(output, image)
        return
    images = drawn([orbit.camera(number / frames, width, height) for number in range(frames)])
    if to_folder:
        outputs.save_folder(output, ((f"{n:05d}", image) for n, image in enumerate(images)))
    else:
        outputs.save_video(output, images, width, height)
