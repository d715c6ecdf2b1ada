import copy

import pytest
import torch
from torch import nn

from kernelyard.addernet import Adder2d, AdderLinear, StepRescaler
from kernelyard_testing import assert_all_near


def network():
    """It normalises each image alone, so that a batch can be split."""
    torch.manual_seed(1)
    return nn.Sequential(
        *(Adder2d(3, 8, 3, bias=False), nn.GroupNorm(2, 8), nn.ReLU(), nn.Flatten()),
        *(AdderLinear(72, 6, eta=0.5), nn.LayerNorm(6)),
    )


def loss_of(model, rows=slice(None)):
    generator, device = torch.Generator().manual_seed(2), next(model.parameters()).device
    x, y = torch.randn(8, 3, 5, 5, generator=generator), torch.randint(6, [8], generator=generator)
    return nn.functional.cross_entropy(model(x[rows].to(device)), y[rows].to(device))


def change_of(model, step, **options):
    before = [p.detach().clone() for p in model.parameters()]
    step(model, torch.optim.SGD(model.parameters(), 1, **options))
    return [p.detach() - old for p, old in zip(model.parameters(), before, strict=True)]


def plain(model, optimizer):
    loss_of(model).backward()
    optimizer.step()


def accumulated(model, optimizer):
    StepRescaler(model, optimizer)
    for rows in (slice(0, 2), slice(2, 8)):
        (loss_of(model, rows) * (rows.stop - rows.start) / 8).backward()
    optimizer.step()


def scaled(model, optimizer):
    StepRescaler(model, optimizer)
    scaler = torch.amp.GradScaler(next(model.parameters()).device.type)
    scaler.scale(loss_of(model)).backward()
    scaler.step(optimizer)


def by_hand(model, optimizer):
    rescaler = StepRescaler(model)
    loss_of(model).backward()
    rescaler.rescale()
    optimizer.step()


def in_a_closure(model, optimizer):
    StepRescaler(model, optimizer)
    optimizer.step(lambda: loss_of(model).backward())


def in_a_named_closure(model, optimizer):
    StepRescaler(model, optimizer)
    optimizer.step(closure=lambda: loss_of(model).backward())


def removed(model, optimizer):
    StepRescaler(model, optimizer).remove()
    plain(model, optimizer)


@pytest.mark.parametrize(
    ("step", "fused"),
    [
        *((s, None) for s in (accumulated, scaled, by_hand, in_a_closure, in_a_named_closure)),
        (removed, None),
        (scaled, True),
    ],
)
def test_every_way_to_step_is_one_whole_batch(device, step, fused):
    expected = change_of(network().to(device), plain)
    assert_all_near(change_of(network().to(device), step, fused=fused), expected, 2e-4)


def test_a_copy_rescales_by_itself():
    model = network()
    StepRescaler(model)
    assert_all_near(change_of(copy.deepcopy(model), plain), change_of(network(), plain))


def test_other_optimizers_layers_are_left_alone():
    model = network()
    StepRescaler(model, torch.optim.SGD(model[0].parameters(), 1))
    loss_of(model).backward()
    assert model[4].weight.grad.square().mean().sqrt().item() == pytest.approx(0.5)
    with pytest.raises(ValueError, match="model: it has no adder layer with an eta that this"):
        StepRescaler(model, torch.optim.SGD(model[1].parameters(), 1))


def test_an_overflow_skips_the_step(device):
    def overflowing(model, optimizer):
        StepRescaler(model, optimizer)
        scaler = torch.amp.GradScaler(device.type)
        scaler.scale(1e38 * loss_of(model)).backward()
        scaler.step(optimizer)

    for fused in (None, True):
        assert not any(x.any() for x in change_of(network().to(device), overflowing, fused=fused))


def _one_rank(rank, folder):
    def step(model, optimizer):
        StepRescaler(model, optimizer)
        shared = nn.parallel.DistributedDataParallel(model)
        loss_of(shared, slice(4 * rank, 4 * rank + 4)).backward()
        optimizer.step()

    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", world_size=2, rank=rank)
    torch.save(change_of(network(), step), folder / f"{rank}.pt")


@pytest.mark.unsanitized
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif(torch.cuda.is_available(), reason="autograd's GPU threads forbid a fork")
def test_two_processes_take_one_processs_step(tmp_path):
    torch.multiprocessing.start_processes(_one_rank, (tmp_path,), 2, start_method="fork")
    for rank in range(2):
        actual = torch.load(tmp_path / f"{rank}.pt", weights_only=True)
        assert_all_near(actual, change_of(network(), plain), 2e-4)
