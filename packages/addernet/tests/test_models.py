import numpy as np
import pytest
import torch
from torch import nn

from kernelyard.addernet import Adder2d, models, quantize
from kernelyard_testing import assert_near, golden, shared_file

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
    loss = nn.functional.cross_entropy(trained(images), labels)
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
    nn.functional.cross_entropy(logits, torch.arange(3, device=device)).backward()
    assert all(p.grad.isfinite().all() and p.grad.any() for p in model.parameters())
