"""Under torchrun, two processes give the result of one."""

import shutil
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from kernelyard.splat_raster import evaluate, load, render
from kernelyard_testing import ROOT, assert_near, captures, inputs, surveys
from kernelyard_testing.processes import run

pytestmark = pytest.mark.unsanitized
TORCHRUN = ("torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1")
TORCHRUN += ("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "-m")
two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs a second GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=two_gpus)])
def launch(request):
    variables = {"CUDA_VISIBLE_DEVICES": ""} if request.param == "cpu" else {}

    def start(processes, *command, **options):
        launcher = TORCHRUN if processes == 2 else ()
        return run(sys.executable, "-m", *launcher, *command, cwd=ROOT, **variables, **options)

    return start


@pytest.fixture
def both(launch, tmp_path):
    """Runs a command alone and as a pair, and returns the two outputs."""

    def start(*command, suffix=""):
        outputs = [tmp_path / f"by{processes}{suffix}" for processes in (1, 2)]
        for processes, output in enumerate(outputs, 1):
            launch(processes, *command, "-o", output)
        return outputs

    return start


def frames(folder):
    return np.stack([Image.open(file) for file in sorted(folder.iterdir())])


def test_deflickering_is_exact(both, tmp_path):
    clips = inputs.pan(tmp_path, 150)  # the first process gets a second, short range
    options = "--window", 4, "--cuts", 70
    alone, shared = map(frames, both("kernelyard.fastblend", "deflicker", *clips, *options))
    assert len(alone) == 150
    assert np.array_equal(alone, shared)


def test_keyframes_with_masks_are_exact(both, tmp_path):
    (guide, style), keys = inputs.pan(tmp_path, 80), tmp_path / "keys"
    keys.mkdir()
    for number in (5, 70):
        shutil.copy(style / f"{number}.png", keys)
    command = "kernelyard.fastblend", "interpolate", guide, keys, "--mask", style
    alone, shared = map(frames, both(*command))
    assert len(alone) == 80
    assert np.array_equal(alone, shared)


@pytest.mark.parametrize(
    "recipe",
    [
        "--strategy default --steps 800",
        "--strategy mcmc --steps 800",
        "--steps 300 --max-gaussians 400 --exposure --refine-poses",
    ],
)
def test_splat_training(both, tmp_path, recipe):
    project = captures.colmap_project(capture := captures.still_life(), tmp_path / "capture")
    options = *recipe.split(), "--batch", 2, "--deterministic"
    outputs = both("kernelyard.splat_raster", "train", project, *options, suffix=".ply")
    alone, shared = map(load, outputs)
    assert len(alone.means) == len(shared.means) > len(capture.points)
    assert evaluate(shared, capture.test).psnr > 22
    assert_near(*(render(scene, capture.test[0].camera).colors for scene in (alone, shared)))


def test_the_adder_example(both, tmp_path):
    """One step, because further ones magnify rounding."""
    pixels, labels = (
        np.random.default_rng(0).bytes(100 * 28 * 28),
        bytes(n * n % 7 for n in range(100)),
    )
    for part in ("train", "t10k"):
        (tmp_path / f"{part}-images-idx3-ubyte").write_bytes(inputs.idx([100, 28, 28], pixels))
        (tmp_path / f"{part}-labels-idx1-ubyte").write_bytes(inputs.idx([100], labels))
    outputs = both("examples.classify", tmp_path, "--epochs", 1)
    alone, shared = (torch.load(output / "model.pt") for output in outputs)
    for name, tensor in alone.items():
        assert (shared[name] - tensor).float().norm() <= 1e-3 * tensor.float().norm(), name


def test_the_point_cloud_example(both, tmp_path):
    *tiles, test = (inputs.survey(tmp_path / f"{n}.las", n) for n in range(3))
    outputs = both(
        "examples.lidar", *tiles, "--test", test, "--steps", 30, "--batch", 2, suffix=".las"
    )
    alone, shared = (pytest.importorskip("laspy").read(file).classification for file in outputs)
    assert set(np.unique(shared)) == {2, 6}
    assert np.mean(np.equal(alone, shared)) >= 0.999


@pytest.mark.filterwarnings("ignore:.*it lacks")
def test_tiles_are_shared_out_for_labelling_and_scoring(launch, tmp_path):
    surveys.require_extra()
    tiles = [surveys.save(surveys.town(n, 5 + n), tmp_path / f"{n}.laz") for n in range(1, 4)]
    surveys.town_model().save(model := tmp_path / "a.model")
    launch(2, "kernelyard.pointops_rpe", "label", model, *tiles, "-o", shared := tmp_path / "out")
    for tile in tiles:
        alone = surveys.labelled(tile)
        assert pytest.importorskip("laspy").read(shared / tile.name).points == alone.points
    said = launch(2, "kernelyard.pointops_rpe", "eval", model, shared, "-o", tmp_path / "a.png")
    assert said.count(f"mIoU 1.000, accuracy 1.000, on {5 * (6**2 + 7**2 + 8**2)} points") == 1


def test_a_refusal_stops_both_processes(launch, tmp_path):
    project = captures.colmap_project(captures.still_life(), tmp_path / "capture")
    command = "kernelyard.splat_raster", "train", project, "--batch", 1, "-o", tmp_path / "a.ply"
    assert "batch: expected a view for each of 2 processes" in launch(2, *command, fails=True)
