"""No result depends on torch's default dtype or default device. `meta` stands in for a GPU."""

import dataclasses
import inspect
import itertools
import shutil

import numpy as np
import pytest
import torch
from tests.calls import entries, resolve, valid_call

from kernelyard.pointops_rpe import StratifiedTransformer, group
from kernelyard.splat_raster import Gaussians, Recipe, Trainer, load, save
from kernelyard_testing.contract import torch_defaults
from kernelyard_testing.processes import PLUGINS

DEFAULTS = [(torch.float64, "meta"), (torch.bfloat16, "cpu")]


def contents(value):
    """All that a result holds, as plain values that compare exactly."""
    if torch.is_tensor(value):
        data = None if value.is_meta else hash(value.detach().double().numpy().tobytes())
        return value.dtype, value.device, value.shape, data
    if isinstance(value, dict):
        return {name: contents(part) for name, part in value.items()}
    if isinstance(value, (list, tuple)):
        return [contents(part) for part in value]
    if hasattr(value, "__array_interface__"):
        return contents(torch.tensor(np.array(value)))
    if hasattr(value, "state_dict"):
        return contents(value.state_dict())
    if dataclasses.is_dataclass(value):
        return contents(vars(value))
    return value if isinstance(value, (int, float)) else type(value)


def outcome(entry, folder, dtype, device):
    """What a call returns, leaves in its arguments, and writes."""
    folder.mkdir()
    call = valid_call(entry, folder)
    with torch_defaults(dtype, device):
        result = call.run()
    files = [x.read_bytes() for x in sorted(folder.rglob("*")) if x.suffix in (".png", ".ply")]
    shutil.rmtree(folder)
    return contents([result, call.arguments]), files


def makes_a_layer(entry):
    found = resolve(entry)
    is_layer = inspect.isclass(found) and issubclass(found, torch.nn.Module)
    return "resnet" in entry or (is_layer and not entry.endswith(("QuantizedAdder", "Rasterizer")))


@pytest.mark.filterwarnings("ignore:.*no keyframe")
@pytest.mark.parametrize("plugin", PLUGINS)
def test_results_are_the_same(plugin, tmp_path):
    for entry in itertools.filterfalse(makes_a_layer, entries(plugin)):
        expected = outcome(entry, tmp_path / "files", torch.float32, "cpu")
        for dtype, device in DEFAULTS:
            if entry.endswith("look_at"):
                device = "cpu"  # it makes cameras on the default device, and reads their values
            actual = outcome(entry, tmp_path / "files", dtype, device)
            assert actual == expected, f"{entry} with {dtype} on {device}"


@pytest.mark.parametrize("plugin", ["addernet", "pointops_rpe"])
def test_new_layers_follow_the_defaults(plugin, tmp_path):
    """As those of `torch.nn` do."""
    for entry in filter(makes_a_layer, entries(plugin)):
        call = valid_call(entry, tmp_path)
        with torch_defaults(torch.float64, "meta"):
            tensors = call.run().state_dict().values()
        kinds = {(x.dtype, x.device.type) for x in tensors if x.is_floating_point()}
        assert kinds == {(torch.float64, "meta")} or not tensors, entry


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_a_network_that_is_made_in_the_default_dtype_trains(dtype):
    xyz = torch.rand(30, 3)
    with torch_defaults(dtype, "cpu"):
        model = StratifiedTransformer(3, 2, depths=(1, 1), channels=4, num_heads=2)
        scores = model(torch.rand(30, 3), xyz)
        scores.square().sum().backward()
    assert scores.dtype == dtype
    assert all(x.grad.isfinite().all() for x in model.parameters())


def assert_same_under_all_defaults(job):
    expected = contents(job())
    for dtype, device in DEFAULTS:
        with torch_defaults(dtype, device):
            actual = job()
        assert contents(actual) == expected, f"with {dtype} on {device}"


@pytest.mark.parametrize("ending", ["compressed.ply", "splat", "spz", "sog", "glb"])
def test_the_quantised_formats(ending, tmp_path):
    scene = Gaussians(
        torch.randn(9, 3), torch.randn(9, 4), torch.rand(9, 3), colors=torch.rand(9, 3)
    )
    path = tmp_path / f"scene.{ending}"

    def save_and_load():
        save(path, scene)
        return list(path.read_bytes()), load(path)

    assert_same_under_all_defaults(save_and_load)


@pytest.mark.parametrize("strategy", ["default", "mcmc"])
def test_training_from_no_points_through_a_refinement(strategy, tmp_path):
    capture = valid_call("splat_raster.train", tmp_path).arguments["capture"]._replace(points=None)
    recipe = Recipe(steps=1000, strategy=strategy, max_gaussians=50, grow_gradient=1e-9)

    def refine():
        trainer = Trainer(capture, recipe, device="cpu")
        trainer.gaussians.opacities[:10] = -20  # these die, which leaves room for new ones
        trainer.steps_done = 600
        trainer.step()
        assert trainer.gaussians.opacities.min() > -10
        return trainer

    assert_same_under_all_defaults(refine)


def test_a_bad_index_is_reported():
    features, indices = torch.ones(2), torch.tensor([2])
    with torch_defaults(torch.float32, "meta"), pytest.raises(IndexError, match=r"\[0\] is 2"):
        group(features, indices)
