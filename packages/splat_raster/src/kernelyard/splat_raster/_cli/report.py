"""The scores that `train` and `eval` print."""

import json
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path

from .._captures.capture import Capture
from .._scene import Gaussians
from .._training.scoring import evaluate


def _kind_of_views(capture: Capture, trained_count: int | None) -> str:
    if trained_count is None:  # with no record, the capture's split is all that is known
        return "held-out" if capture.test else "training"
    if trained_count == 0:
        return "held-out"
    return "training" if trained_count == len(capture.test or capture.train) else "mixed"


def report(
    gaussians: Gaussians,
    capture: Capture,
    *,
    trained_on: Collection[str] | None,
    comparison: Path | None,
    as_json_with: Mapping[str, object] | None,
    fit_colors: bool = False,
    fit_poses: bool = False,
) -> None:
    """Prints a scene's scores on the capture's test views, or on all views if it has none.

    Args:
        trained_on: the names of the views that the scene was trained on, if they are known.
        comparison: where to save a picture of photographs beside renderings.
        as_json_with: if given, the scores are printed as JSON, after these other figures.
        fit_colors, fit_poses: with either, the scores that `evaluate` then gives are added.
    """
    from .._viewing import outputs

    views = capture.test or capture.train
    trained_count = None if trained_on is None else sum(view.name in trained_on for view in views)
    kind = _kind_of_views(capture, trained_count)
    score = partial(evaluate, gaussians, views, background=capture.background)
    scores = score()
    fits = [name for name, used in (("colours", fit_colors), ("poses", fit_poses)) if used]
    fitted = score(fit_colors=fit_colors, fit_poses=fit_poses) if fits else None
    if as_json_with is None:
        label = f"views, {trained_count} of them trained on" if kind == "mixed" else f"{kind} views"
        print(f"{len(views)} {label}: PSNR {scores.psnr:.2f} dB, SSIM {scores.ssim:.3f}")
        if fitted:
            label = f"with {' and '.join(fits)} fitted to each photograph"
            print(f"{label}: PSNR {fitted.psnr:.2f} dB, SSIM {fitted.ssim:.3f}")
    else:
        counts = {"gaussians": len(gaussians.means), "views": len(views)}
        split = {"split": kind, "trained_on": trained_count}
        extra = {"fitted_psnr": fitted.psnr, "fitted_ssim": fitted.ssim} if fitted else {}
        print(json.dumps({**as_json_with, **counts, **split, **scores._asdict(), **extra}))
    if comparison:
        sheet = outputs.side_by_side(gaussians, views, capture.background)
        outputs.save_picture(comparison, sheet)
        if as_json_with is None:
            print(f"photographs beside renderings: {comparison}")
