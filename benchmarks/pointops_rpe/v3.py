"""Point Transformer V3's kernels and a step of the network, on a LiDAR survey in cells of 50 cm."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from kernelyard import pointops_rpe
from kernelyard.pointops_rpe import NeighbourTable, Patches

from ..harness import Case, Run, Unavailable, Work, compiled, shared_file, size_of

WORKLOADS = ["patches of 128", "patches of 1024", "convolution", "V3 at 128", "V3 at 1024"]
HEAD_SIZE = 16
CLASSES = 6
_HALF_TOLERANCE = 3e-2

_Pairs = tuple[Tensor, Tensor, list[int]]  # points, their neighbours, and how many each tap has


class Survey(NamedTuple):
    cells: Tensor
    offset: Tensor  # on the host
    clouds: Tensor
    features: Tensor
    labels: Tensor


def load_survey(device: torch.device) -> Survey:
    """All six tiles as one batch of 125,392 points; the CPU gets one tile of 17,613."""
    with np.load(shared_file("data/pointops_rpe/lidarhd_50cm.npz")) as arrays:
        data = {name: torch.from_numpy(x.astype(np.int64)) for name, x in arrays.items()}
    numbers = data["tile"].unique().tolist() if device.type == "cuda" else [1]
    tiles = [(data["tile"] == number).nonzero()[:, 0] for number in numbers]
    cells = [data["xyz_cm"][rows] // 50 for rows in tiles]
    sizes, rows = torch.tensor([len(rows) for rows in tiles]), torch.cat(tiles)
    columns = [data["intensity"] / 1000, data["return_number"] / 4, data["number_of_returns"] / 4]
    return Survey(
        cells=torch.cat([x - x.amin(0) for x in cells]).int().to(device),
        offset=sizes.cumsum(0),
        clouds=torch.repeat_interleave(sizes).to(device),
        features=torch.stack(columns, 1)[rows].to(device),
        labels=data["label"][rows].to(device),
    )


def _step(function: Callable[..., Tensor], inputs: list[Tensor], grad: Tensor) -> Run:
    """Forward under bfloat16 autocast, if this is a GPU, and backward."""
    inputs = [x.detach().requires_grad_() for x in inputs]

    def run() -> Any:
        with torch.autocast("cuda", torch.bfloat16, enabled=grad.is_cuda):
            out = function(*inputs)
        return torch.autograd.grad(out, inputs, grad)

    return run


def _random(device: torch.device, *shape: int) -> Tensor:
    dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
    return torch.randn(shape, device=device, dtype=dtype)


def _dense_patches(order: Tensor, offset: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The points [patches, size] of every patch, and where each point's result lies among them."""
    places: list[Tensor] = []
    results, begin = [], 0
    for end in offset.tolist():
        for first in range(begin, end, size):
            stop = min(first + size, end)
            results.append(torch.arange(first - stop, 0) + size * (len(places) + 1))
            places.append(torch.arange(stop - size, stop))
        begin = end
    device = order.device
    return order[torch.stack(places).to(device)], torch.cat(results).to(device)[order.argsort()]


def _attention_cases(size: int, survey: Survey) -> Iterator[Case]:
    device, points = survey.cells.device, len(survey.cells)
    (order,) = pointops_rpe.serialize(survey.cells, survey.offset, "hilbert").orders
    patches = Patches.from_order(order, survey.offset, size, cells=survey.cells)
    members, results = _dense_patches(order, survey.offset, size)
    reach = int((4 * size) ** (1 / 3) * 2)

    def fused(qkv: Tensor, table: Tensor | None = None) -> Tensor:
        return pointops_rpe.patch_attention(qkv, patches, table)

    def table_rows() -> Tensor:
        cells = survey.cells[members]
        centres = reach + (2 * reach + 1) * torch.arange(3, device=device, dtype=torch.int32)
        return (cells[:, :, None] - cells[:, None]).clamp(-reach, reach) + centres

    def dense(rows: Tensor, qkv: Tensor, table: Tensor) -> Tensor:
        """As Pointcept computes it, but with each pair's rows of the table worked out before."""
        q, k, v = qkv[members].permute(2, 0, 3, 1, 4)
        bias = table.index_select(0, rows.flatten()).view(*rows.shape, -1).sum(3).movedim(3, 1)
        weights = ((HEAD_SIZE**-0.5 * q) @ k.mT + bias).softmax(3)
        return (weights @ v).transpose(1, 2).flatten(0, 1)[results]

    def flash(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """On patches that are gathered already, so that this is torch's kernels alone."""
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            return torch.nn.functional.scaled_dot_product_attention(q, k, v)

    def dense_peer(inputs: list[Tensor], grad: Tensor) -> Run:
        return _step(partial(dense, table_rows()), inputs, grad)

    def flash_peer(qkv: Tensor, grad: Tensor) -> Run:
        parts = [x.contiguous().transpose(1, 2) for x in qkv[members].unbind(2)]
        return _step(flash, parts, grad[members].transpose(1, 2))

    for heads in (2, 4):
        qkv, grad = (
            _random(device, points, 3, heads, HEAD_SIZE),
            _random(device, points, heads, HEAD_SIZE),
        )
        inputs = [qkv, 0.5 * torch.randn(3 * (2 * reach + 1), heads, device=device)]
        work, biased = Work(3 * size_of(qkv, grad)), _step(fused, inputs, grad)
        if size <= 128:
            peer = partial(dense_peer, inputs, grad)
            yield Case(
                f"{heads} heads, beside dense", biased, peer, work, tolerance=_HALF_TOLERANCE
            )
        peer = partial(flash_peer, qkv, grad)
        yield Case(f"{heads} heads, beside flash", biased, peer, work, tolerance=None)
        yield Case(
            f"{heads} heads, no bias, beside flash",
            _step(fused, [qkv], grad),
            peer,
            work,
            tolerance=None,
        )


def _gathered_at_once(features: Tensor, weight: Tensor, indices: Tensor) -> Tensor:
    gathered = torch.where(indices[:, :, None] >= 0, features[indices.clamp(min=0)], 0)
    return gathered.flatten(1) @ weight.flatten(1).T


def _gathered_by_tap(features: Tensor, weight: Tensor, pairs: _Pairs) -> Tensor:
    """Multiplies only the pairs that exist, with one gather and one scatter for all the taps."""
    points, neighbours, counts = pairs
    matrices = weight.flatten(1, 3).to(features.dtype).unbind(1)
    rows = features.index_select(0, neighbours).split(counts)
    products = torch.cat([x @ matrix.T for x, matrix in zip(rows, matrices, strict=True)])
    sums = products.new_zeros(features.shape[0], weight.shape[0], dtype=torch.float32)
    return sums.index_add(0, points, products.float()).to(features.dtype)


def _convolution_cases(survey: Survey) -> Iterator[Case]:
    device, points = survey.cells.device, len(survey.cells)
    build = partial(NeighbourTable.from_cells, survey.cells, batch=survey.clouds)
    table = build()
    indices = table.indices()
    exists = indices >= 0
    forms: dict[str, tuple[Any, Any]] = {
        "all taps at once": (_gathered_at_once, indices.T.contiguous()),
        "tap by tap": (
            _gathered_by_tap,
            (exists.nonzero()[:, 1], indices[exists], exists.sum(1).tolist()),
        ),
    }

    def peer(form: str, inputs: list[Tensor], grad: Tensor) -> Run:
        function, neighbours = forms[form]
        function = compiled(function) if grad.is_cuda else function
        return _step(lambda *inputs: function(*inputs, neighbours), inputs, grad)

    yield Case("the table", build, _no_peer, Work(size_of(indices)))
    for channels in (32, 64, 128, 256) if device.type == "cuda" else (32, 128):
        features, grad = _random(device, 2, points, channels)
        weight = torch.randn(channels, 3, 3, 3, channels, device=device) / (27 * channels) ** 0.5
        inputs = [features, weight]
        ours = _step(partial(pointops_rpe.submanifold_conv, table=table), inputs, grad)
        for form in forms:
            yield Case(
                f"{channels} channels, beside {form}",
                ours,
                partial(peer, form, inputs, grad),
                Work(3 * size_of(features, grad, weight)),
                tolerance=_HALF_TOLERANCE,
            )


def _no_peer() -> Run:
    raise Unavailable("V3's geometry and its step have no counterpart in plain PyTorch")


def _model_cases(size: int, survey: Survey) -> Iterator[Case]:
    device, work = survey.cells.device, Work(size_of(survey.features))
    sizes: dict[str, Any] = {"enc_patch_size": [size] * 5, "dec_patch_size": [size] * 4}
    model = pointops_rpe.PointTransformerV3(3, order=pointops_rpe.CURVES, enable_rpe=True, **sizes)
    head = torch.nn.Linear(model.out_channels, CLASSES)
    parameters = [*model.to(device).parameters(), *head.to(device).parameters()]
    prepare = partial(model.prepare, survey.cells, survey.offset)

    def step(layout: Any = None) -> Any:
        with torch.autocast("cuda", torch.bfloat16, enabled=device.type == "cuda"):
            scores = head(model(survey.features, layout=layout or prepare()))
            loss = torch.nn.functional.cross_entropy(scores, survey.labels)
        return torch.autograd.grad(loss, parameters)

    yield Case("a step", step, _no_peer, work)
    if device.type == "cuda":
        yield Case("a step, geometry prepared", partial(step, prepare()), _no_peer, work)
    yield Case("the geometry", prepare, _no_peer, work)


def cases(workload: str, device: torch.device) -> Iterator[Case]:
    survey = load_survey(device)
    if workload == "convolution":
        return _convolution_cases(survey)
    size = int(workload.split()[-1])
    return (_model_cases if workload.startswith("V3") else _attention_cases)(size, survey)
