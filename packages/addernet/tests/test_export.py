"""ONNX, the archive for hardware, and the counts of operations."""

import json
import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from kernelyard.addernet import (
    Adder1d,
    Adder2d,
    AdderLinear,
    cdist,
    count_operations,
    models,
    quantize,
    save_quantized,
)
from kernelyard_testing import assert_near


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = Adder2d(8, 12, (3, 2), (2, 1), (1, 2), (1, 2), groups=2)
        self.norm = nn.BatchNorm2d(12, momentum=1)
        self.second = Adder1d(12, 6, 2, padding="same", padding_mode="replicate", bias=False)
        self.third = AdderLinear(6, 5)
        self.centres = nn.Parameter(torch.randn(3, 5))

    def forward(self, x):
        x = self.second(self.norm(self.first(x)).flatten(2))
        return cdist(self.third(x.transpose(1, 2) / 30) / 6, self.centres)


def nodes_of(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


def tensor_sizes(graph):
    for value in [*graph.value_info, *graph.output]:
        yield math.prod(axis.dim_value for axis in value.type.tensor_type.shape.dim)
    for node in graph.node:
        for attribute in node.attribute:
            yield from tensor_sizes(attribute.g)


@pytest.fixture
def onnx_of(tmp_path):
    """Exports a model, and returns its graph and a function that runs it in onnxruntime."""
    onnx, onnxruntime, _ = map(pytest.importorskip, ["onnx", "onnxruntime", "onnxscript"])

    def export(model, x, dynamo, **options):
        if dynamo and torch.__version__ < "2.9":
            pytest.skip("needs torch 2.9, whose exporter takes loops")
        path = str(tmp_path / "model.onnx")
        torch.onnx.export(model, (x,), path, dynamo=dynamo, input_names=["x"], **options)
        saved = onnx.load(path)
        onnx.checker.check_model(saved, full_check=True)
        assert {node.domain for node in nodes_of(saved.graph)} == {""}
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        graph = onnx.shape_inference.infer_shapes(saved).graph
        return graph, lambda x: torch.from_numpy(session.run(None, {"x": x.numpy()})[0])

    return export


@pytest.mark.unsanitized
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("in_8_bits", "dynamo"), [(False, True), (False, False), (True, False)])
def test_onnxruntime_gives_the_models_results_at_other_sizes(onnx_of, in_8_bits, dynamo):
    model, x = Network(), torch.randn(2, 8, 7, 6)
    model(x)
    model = quantize(model, x) if in_8_bits else model.eval()
    axes = {0: "batch", 3: "width"}
    sizes = {"dynamic_shapes": (axes,)} if dynamo else {"dynamic_axes": {"x": axes}}
    _, run = onnx_of(model, x, dynamo, **sizes)
    x = 2 * torch.randn(3, 8, 7, 9)
    assert_near(run(x), model(x), 1e-3 if in_8_bits else 1e-5)
    x[1, 0, 0, 0] = math.nan
    assert torch.equal(run(x).isnan(), model(x).isnan())


@pytest.mark.unsanitized
@pytest.mark.filterwarnings("ignore")
def test_no_onnx_tensor_is_larger_than_the_output_and_bytes_stay_bytes(onnx_of):
    x = torch.randn(2, 8, 20, 20)
    layer = quantize(Adder2d(8, 16, 3, padding=1), x)
    graph, run = onnx_of(layer, x, dynamo=True)
    assert_near(run(x), layer(x), 1e-6)
    assert max(tensor_sizes(graph)) == 2 * 16 * 20 * 20
    (weights,) = [x for x in graph.initializer if math.prod(x.dims) == layer.weight.numel()]
    assert weights.data_type == weights.UINT8


@pytest.mark.skipif(torch.__version__ < "2.5", reason="its counter ignores registered formulas")
def test_the_flop_counter_counts_what_it_does_for_a_convolution(device):
    def flops(layer, x):
        with FlopCounterMode(display=False) as counter:
            layer(x).sum().backward()
        return counter.get_total_flops()

    for needs_grad in (False, True):
        x = torch.randn(2, 4, 7, 8, device=device, requires_grad=needs_grad)
        ours, plain = (kind(4, 6, 3, 2, 1, device=device) for kind in (Adder2d, nn.Conv2d))
        assert flops(ours, x) == flops(plain, x) > 0
    assert flops(lambda x: cdist(x, x[0, 0]), x) == flops(lambda x: x @ x[0, 0].T, x)


def test_resnet20_has_its_count_of_terms():
    model, image = models.resnet20(), torch.randn(1, 3, 32, 32)
    products = 32 * 32 * 16 * 27 + 64 * 10
    terms = 16 * 2_359_296 + 2 * 1_179_648 + 2 * 131_072
    assert count_operations(model, image) == (2 * terms + products, products)
    assert model.training
    assert model.bn1.num_batches_tracked == 0


def test_the_archive_alone_reproduces_an_8_bit_layer(device, tmp_path):
    layers = nn.Conv2d(3, 4, 1), Adder2d(4, 5, 2, stride=2), nn.BatchNorm2d(5)
    x = torch.randn(2, 3, 4, 6, device=device)
    model = quantize(nn.Sequential(*layers).to(device), x)
    save_quantized(model, tmp_path / "model.npz", x)
    with np.load(tmp_path / "model.npz") as file:
        arrays = dict(file)
    manifest = json.loads(arrays.pop("manifest").item())
    assert arrays.keys() == model.state_dict().keys()
    assert (manifest["format"], manifest["version"]) == ("kernelyard.addernet.quantized", 1)
    assert list(manifest["layers"]) == ["1"]
    assert manifest["layers"]["1"]["stride"] == [2, 2]
    assert manifest["layers"]["1"]["additions"] == 2 * (2 * 5 * 2 * 3) * 16
    assert (manifest["additions"], manifest["multiplications"]) == (1920 + 576, 576)

    assert arrays["1.weight"].dtype == np.uint8
    inputs = model[0](x).numpy(force=True)
    steps = np.clip(np.rint(inputs * (1 / arrays["1.step"])) + arrays["1.zero_point"], 0, 255)
    windows = steps.astype(int).reshape(2, 1, 4, 2, 2, 3, 2).transpose(0, 1, 3, 5, 2, 4, 6)
    sums = np.abs(windows - arrays["1.weight"][:, None, None]).sum((4, 5, 6))
    outputs = arrays["1.offset"][:, None, None] - arrays["1.step"] * sums
    assert_near(torch.from_numpy(outputs), model[:2](x))


def test_a_save_that_fails_leaves_the_earlier_file(tmp_path):
    x, path = torch.randn(2, 4, 3, 3), tmp_path / "model.npz"
    path.write_text("earlier")
    with pytest.raises(ValueError, match="model: it has no 8-bit layer"):
        save_quantized(Adder2d(4, 2, 3), path, x)
    with pytest.raises(ValueError, match="input: expected shape"):
        save_quantized(quantize(Adder2d(4, 2, 3), x), path, x[:, :3])
    assert path.read_text() == "earlier"
    assert list(tmp_path.iterdir()) == [path]
