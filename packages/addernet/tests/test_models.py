import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from kernelyard.addernet import Adder2d, models, quantize
from kernelyard_testing import assert_near, for_reference, golden, shared_file

MEAN, STD = torch.tensor([0.4914, 0.4822, 0.4465]), torch.tensor([0.2023, 0.1994, 0.2010])


def arrays(name):
    with np.load(shared_file(f"data/addernet/{name}.npz")) as file:
        return {key: torch.from_numpy(file[key]) for key in file.files if key != "names"}


def cifar(part, device):
    data = arrays(f"cifar10_{part}_1000")
    images = ((data["images"] / 255 - MEAN) / STD).movedim(3, 1)
    return images.contiguous().to(device), data["labels"].long().to(device)


@pytest.fixture
def trained(device, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    model = models.resnet20().to(device)
    model.load_state_dict(arrays("resnet20_addernet_cifar10"))
    return model


@pytest.mark.unsanitized
def test_the_authors_checkpoint_in_float_and_in_8_bits(trained, device):
    images, labels = cifar("test", device)
    small = quantize(trained, cifar("train", device)[0][:256].split(64))
    with torch.no_grad():
        logits, rough = (
            torch.cat([m.eval()(x) for x in images.split(100)]) for m in (trained, small)
        )
    assert (
        logits[:500] - golden("addernet/adder.npz", device, "net_")["logits"]
    ).abs().max() < 2e-2
    assert (logits.argmax(1) == labels).sum() == 917
    assert (rough.argmax(1) == labels).sum() >= 914
    assert (rough - logits).square().mean().sqrt() < 0.085  # 0.10 with the mean errors left in


def test_a_training_step_matches_the_authors(trained, device):
    expected = golden("addernet/adder.npz", device, "step_")
    images, labels = (x[:32] for x in cifar("train", device))
    loss = functional.cross_entropy(trained(images), labels)
    loss.backward()
    assert loss.item() == pytest.approx(expected["loss"].item(), abs=1e-3)
    recorded = golden("addernet/adder.npz", device, "step_grad_")
    assert len(recorded) > 5
    for name, wanted in recorded.items():
        grad = trained.get_parameter(name.replace(".adder", ".weight")).grad
        assert_near(grad, wanted, 4e-2)  # so their cosine is above 0.999


def test_checkpoints_load_with_or_without_data_parallel():
    saved = models.resnet20().state_dict()
    for wrap in (lambda x: x, nn.DataParallel):
        model = models.resnet20()
        wrap(model).load_state_dict({f"module.{key}": value for key, value in saved.items()})
        assert all(map(torch.equal, model.state_dict().values(), saved.values()))
    with pytest.raises(RuntimeError, match="Unexpected key"):
        models.resnet20().load_state_dict({**saved, "module.extra": torch.ones(1)})


# torchvision's counts, with a BatchNorm in place of the last bias.
@pytest.mark.parametrize(
    ("make", "parameters", "adders"),
    [(models.resnet18, 11_689_512 + 1000, 19), (models.resnet50, 25_557_032 + 1000, 52)],
)
def test_imagenet_networks(device, make, parameters, adders):
    model = make().to(device)
    assert sum(p.numel() for p in model.parameters()) == parameters
    assert sum(isinstance(m, Adder2d) for m in model.modules()) == adders
    logits = model(torch.randn(3, 3, 33, 33, device=device))
    functional.cross_entropy(logits, torch.arange(3, device=device)).backward()
    assert all(p.grad.isfinite().all() and p.grad.any() for p in model.parameters())


class NegativeDistances(torch.autograd.Function):
    """Minus the L1 distance of each window [R, K] to each filter [M, K].

    Its gradients are AdderNet's: clamped for the windows, and of a fixed size for the filters.
    """

    @staticmethod
    def forward(ctx, windows, filters):
        ctx.save_for_backward(windows, filters)
        return -torch.cdist(windows, filters, p=1)

    @staticmethod
    def backward(ctx, grad):
        windows, filters = ctx.saved_tensors
        slopes = torch.empty_like(filters)
        grad_windows = [
            row @ torch.sub(filters, window, out=slopes).clamp_(-1, 1)
            for row, window in zip(grad, windows, strict=True)
        ]
        raw = grad.T @ windows - grad.sum(0)[:, None] * filters
        return torch.stack(grad_windows), raw * (0.2 / raw.square().mean().sqrt())


def reference_resnet(state, images, depths, kernels, imagenet):
    """A residual adder network in training, from its state_dict and with nothing of the plugin.

    `kernels` are the sizes of a block's layers. The running statistics in `state` are updated.
    """

    def norm(name, x):
        parts = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(state[f"{name}.{part}"] for part in parts), training=True)

    def adder(name, x, kernel, stride):
        padded = functional.pad(x, [kernel // 2] * 4)
        windows = padded.unfold(2, kernel, stride).unfold(3, kernel, stride).movedim(1, 3)
        filters = state[f"{name}.weight"].flatten(1)
        outputs = NegativeDistances.apply(windows.flatten(3).flatten(0, 2), filters)
        return outputs.unflatten(0, windows.shape[:3]).movedim(3, 1)

    def block(name, x, stride):
        shortcut = x
        for number, kernel in enumerate(kernels, 1):
            strided = number == kernels.index(3) + 1  # the first 3x3 layer takes the stride
            x = adder(f"{name}.conv{number}", x, kernel, stride if strided else 1)
            x = norm(f"{name}.bn{number}", x)
            if number < len(kernels):
                x = x.relu()
        if shortcut.shape != x.shape:
            shortcut = adder(f"{name}.downsample.0", shortcut, 1, stride)
            shortcut = norm(f"{name}.downsample.1", shortcut)
        return (x + shortcut).relu()

    if imagenet:
        x = functional.conv2d(images, state["conv1.weight"], stride=2, padding=3)
        x = functional.max_pool2d(norm("bn1", x).relu(), 3, stride=2, padding=1)
    else:
        x = norm("bn1", functional.conv2d(images, state["conv1.weight"], padding=1)).relu()
    for stage, depth in enumerate(depths, 1):
        for number in range(depth):
            x = block(f"layer{stage}.{number}", x, stride=2 if stage > 1 and number == 0 else 1)
    return norm("bn2", x.mean((2, 3)) @ state["fc.weight"].flatten(1).T)


@pytest.mark.parametrize(
    ("make", "depths", "kernels", "imagenet", "size"),
    [
        (models.resnet20, [3, 3, 3], [3, 3], False, (12, 9)),
        (models.resnet18, [2, 2, 2, 2], [3, 3], True, (33, 16)),
        (models.resnet50, [3, 4, 6, 3], [1, 3, 1], True, (33, 16)),
    ],
    ids=["resnet20", "resnet18", "resnet50"],
)
def test_networks_match_a_plain_reference(device, make, depths, kernels, imagenet, size):
    """In float64, since a deep adder network magnifies float32's rounding errors."""
    model = make(7, in_channels=2).double()
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            nn.init.uniform_(norm.weight, 0.5, 1.5)
            nn.init.uniform_(norm.bias, -0.5, 0.5)
    state = {name: for_reference(x).clone() for name, x in model.state_dict().items()}
    for name, _ in model.named_parameters():
        state[name].requires_grad_()
    exact_images = torch.randn(3, 2, *size, dtype=torch.float64, requires_grad=True)
    images = exact_images.detach().to(device).requires_grad_()

    actual = model.to(device)(images)
    expected = reference_resnet(state, exact_images, depths, kernels, imagenet)
    assert_near(actual, expected, 1e-6)

    grad_logits = torch.randn_like(expected)
    actual.backward(grad_logits.to(device))
    expected.backward(grad_logits)
    assert_near(images.grad, exact_images.grad, 1e-6)
    for name, parameter in model.named_parameters():
        assert_near(parameter.grad, state[name].grad, 1e-6)
    for name, buffer in model.named_buffers():
        if buffer.is_floating_point():
            assert_near(buffer, state[name], 1e-6)
