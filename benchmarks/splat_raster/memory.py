"""The memory that a large training run takes, on the GPU and on the host."""

import itertools
import json
import resource
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from PIL import Image

from kernelyard.splat_raster import Recipe, load_capture, train

from ..harness import Row, Unavailable, default_device, shared_file, timed

PICTURES, GAUSSIANS, STEPS = 2000, 3_000_000, 2000
ENLARGEMENT = 2  # of the bonsai's 800 pixels
CARD_BYTES = 6 * 2**30  # the rest of the GPU is filled, so that the pictures cannot stay there
_GIB = 2**30


def _write_capture(folder: Path) -> None:
    """The bonsai's photographs, enlarged, and each under as many names as it takes."""
    source = shared_file("data/splat_raster/bonsai/transforms.json")
    document = json.loads(source.read_text())
    frames = document["frames"]

    def enlarge(number: int) -> None:
        with Image.open(source.parent / frames[number]["file_path"]) as picture:
            size = ENLARGEMENT * picture.width, ENLARGEMENT * picture.height
            picture.resize(size).save(folder / f"{number}.jpg", quality=90)

    with ThreadPoolExecutor() as pool:
        list(pool.map(enlarge, range(len(frames))))
    for number in range(len(frames), PICTURES):
        (folder / f"{number}.jpg").hardlink_to(folder / f"{number % len(frames)}.jpg")
    document["frames"] = [
        frame | {"file_path": f"{number}.jpg"}
        for number, frame in zip(range(PICTURES), itertools.cycle(frames))
    ]
    for key in ("fl_x", "fl_y", "cx", "cy", "w", "h"):
        document[key] *= ENLARGEMENT
    document["ply_file_path"] = str(source.parent / document["ply_file_path"])
    (folder / "transforms.json").write_text(json.dumps(document))


def memory_table() -> Iterator[Row]:
    """The host's peak is that of the whole process, so run this suite alone."""
    if default_device().type != "cuda":
        raise Unavailable("needs a GPU")
    with tempfile.TemporaryDirectory() as folder:
        _write_capture(Path(folder))
        capture = load_capture(folder, downscale=1)
    free_bytes, _ = torch.cuda.mem_get_info()
    ballast = torch.empty(max(0, free_bytes - CARD_BYTES), dtype=torch.uint8, device="cuda")
    # Every Gaussian may split, so that so short a run reaches its budget.
    recipe = Recipe(steps=STEPS, strategy="budgeted", max_gaussians=GAUSSIANS, grow_gradient=1e-12)
    counts = []
    _, seconds = timed(
        lambda: train(
            capture,
            recipe,
            progress=False,
            callback=lambda trainer, _: counts.append(len(trainer.gaussians.means)),
        )
    )
    peaks = [
        torch.cuda.max_memory_allocated() - len(ballast),
        torch.cuda.max_memory_reserved() - len(ballast),
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10,
    ]
    yield ["pictures", "Gaussians", "s", "GPU GiB in use", "reserved", "host GiB"]
    yield [PICTURES, f"{max(counts):,}", f"{seconds:.1f}", *(f"{x / _GIB:.2f}" for x in peaks)]
