import copy
import threading
import warnings

import pytest
import torch
from torch import nn
from torch.nn import functional

from kernelyard.addernet import Adder1d, Adder2d, AdderLinear, convert


class Net(nn.Module):
    """Its modules are declared in another order than they run in."""

    def __init__(self):
        super().__init__()
        self.bare = nn.Conv2d(4, 4, 1)
        self.norm = nn.BatchNorm2d(4)
        self.stem = nn.Conv2d(3, 4, 3, 2, 1, bias=False, padding_mode="reflect")
        self.alias = self.stem
        self.head = nn.Sequential(nn.Flatten(), nn.Linear(16, 5), nn.BatchNorm1d(5))

    def forward(self, x):
        x = self.norm(nn.functional.max_pool2d(self.stem(x), 2))
        return self.head(self.bare(x).relu())


def test_convert_keeps_shapes_and_names_what_is_not_normalised(device):
    model, x = Net().to(device).double().eval(), torch.randn(2, 3, 8, 8, device=device).double()
    before = copy.deepcopy(model)
    with pytest.warns(UserWarning, match=r"no normalisation follows bare\. .* left as before"):
        assert convert(model, linear=True) is model
    assert [type(m) for m in (model.stem, model.bare, model.head[1])] == [
        Adder2d,
        nn.Conv2d,
        AdderLinear,
    ]
    assert model.alias is model.stem
    assert (model.stem.padding_mode, model.stem.training) == ("reflect", False)
    assert model(x).shape == before(x).shape
    assert model.state_dict().keys() == before.state_dict().keys()
    assert vars(model).keys() == vars(before).keys()


@pytest.mark.filterwarnings("error")
def test_convert_skips_by_name():
    model = convert(Net(), skip=["bare", "head"], linear=True)
    assert [type(m) for m in (model.stem, model.bare, model.head[1])] == [
        Adder2d,
        nn.Conv2d,
        nn.Linear,
    ]


def test_convert_goes_by_order_where_it_cannot_trace():
    class Branching(nn.Sequential):
        def forward(self, x):
            return super().forward(x) if x.sum() > 0 else x

    layers = nn.Conv1d(2, 2, 1), nn.GroupNorm(1, 2), nn.Conv1d(2, 2, 1), nn.ReLU()
    with pytest.warns(UserWarning, match=r"cannot tell whether a normalisation follows 2\. "):
        model = convert(Branching(*layers))
    assert [type(model[0]), type(model[2])] == [Adder1d, nn.Conv1d]


def test_convert_names_what_it_leaves():
    class Padded(nn.Conv2d):
        pass

    model = nn.Sequential(Padded(1, 1, 1), nn.ConvTranspose2d(1, 1, 1))
    with pytest.warns(UserWarning, match="no adder can stand in for 0, 1"):
        convert(model)
    with pytest.warns(UserWarning, match="no normalisation follows the model"):
        assert type(convert(nn.Conv1d(1, 1, 1))) is Adder1d


class Excited(nn.Module):
    """A block of EfficientNet. Adders in its gate would shut it, and stop every gradient."""

    def __init__(self):
        super().__init__()
        self.expand, self.norm = nn.Conv2d(8, 32, 3), nn.BatchNorm2d(32)
        self.squeeze, self.excite = nn.Conv2d(32, 128, 1), nn.Conv2d(128, 32, 1)
        self.project = nn.Sequential(nn.Conv2d(32, 8, 1), nn.BatchNorm2d(8))

    def forward(self, x):
        x = functional.silu(self.norm(self.expand(x)))
        gate = self.excite(functional.silu(self.squeeze(x.mean((2, 3), keepdim=True))))
        return self.project(x * gate.sigmoid())


@pytest.mark.parametrize(
    ("unnormalised", "adders", "warning", "learns"),
    [
        ("keep", 2, "left as before", True),
        ("normalise", 4, None, True),
        ("swap", 4, "add one", False),
    ],
)
def test_a_squeeze_and_excite_block(device, unnormalised, adders, warning, learns):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = convert(Excited().to(device), unnormalised=unnormalised, gradient="sign")
    assert len(caught) == (warning is not None)
    for each in caught:
        assert "no normalisation follows squeeze, excite. " in str(each.message)
        assert warning in str(each.message)
        assert each.filename == __file__
    assert [m.gradient for m in model.modules() if type(m) is Adder2d] == ["sign"] * adders
    output = model(torch.randn(4, 8, 6, 6, device=device))
    output.backward(torch.randn_like(output))
    assert (model.norm.weight.grad.abs().max() > 1e-3) == learns


def test_a_linear_layer_gets_a_normalisation_of_its_last_axis():
    model = convert(nn.Linear(4, 3), linear=True, unnormalised="normalise")
    assert model(torch.randn(5, 7, 4)).mean((0, 1)).abs().max() < 1e-5


class FrozenBatchNorm2d(nn.Module):
    def forward(self, x):
        return 2 * x


class Untraceable(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Sequential(nn.Conv2d(4, 4, 1), nn.ReLU(), nn.BatchNorm2d(4))

    def forward(self, x):
        return self.inner(x) if x.sum() > 0 else x


class Wired(nn.Module):
    def __init__(self, wiring):
        super().__init__()
        self.norm, self.conv, self.wiring = nn.BatchNorm2d(4), nn.Conv2d(4, 4, 1), wiring
        self.frozen, self.dropout, self.idle = FrozenBatchNorm2d(), nn.Dropout(), nn.Dropout(0)
        self.untraceable, self.scale = Untraceable(), nn.Parameter(torch.ones(1))

    def forward(self, x):
        self.cache = x
        return self.wiring(self, x)


@pytest.mark.parametrize(
    ("wiring", "warning"),
    [
        (lambda m, x: m.norm(x + m.scale * m.idle(m.conv(x))), None),
        (lambda m, x: m.norm(y := m.conv(x)).view(y.shape[0], y.size(1), -1), None),
        (lambda m, x: m.norm(m.conv(x.to(m.conv.weight.dtype))), None),
        (lambda m, x: m.norm(m.conv(m.untraceable(x))), "no normalisation follows untraceable"),
        (lambda m, x: m.norm(y := m.conv(x)) + y.relu(), "no normalisation follows conv"),
        (lambda m, x: m.norm(x * m.conv(x)), "no normalisation follows conv"),
        (lambda m, x: m.frozen(m.conv(x)), "no normalisation follows conv"),
        (lambda m, x: m.norm(m.dropout(m.conv(x))), "no normalisation follows conv"),
        (lambda m, x: m.conv(x) if m.training else m.norm(m.conv(x)), "no normalisation follows"),
        (lambda m, x: m.untraceable(m.conv(x)), "tracing cannot tell whether a normalisation"),
        (
            lambda m, x: m.norm(functional.conv2d(x, m.conv.weight)),
            "no adder can stand in for conv",
        ),
    ],
)
def test_a_layer_is_swapped_only_if_every_use_is_normalised(wiring, warning):
    skip = [] if warning and "untraceable" in warning else ["untraceable"]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = convert(Wired(wiring).eval(), skip=skip)
    assert [warning in str(each.message) for each in caught] == [True] * bool(warning)
    assert (type(model.conv) is Adder2d) == (warning is None or not skip)
    assert not model.training
    assert not hasattr(model, "cache")


def test_a_model_that_cannot_be_copied_goes_by_order():
    model = nn.Sequential(nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2))
    model.lock = threading.Lock()
    assert type(convert(model)[0]) is Adder2d


@pytest.mark.filterwarnings("error")
def test_a_refused_call_changes_nothing():
    model = Excited()
    with pytest.raises(UserWarning):
        convert(model)
    with pytest.raises(ValueError, match="unnormalised: expected one of"):
        convert(model, unnormalised="drop")
    assert type(model.expand) is nn.Conv2d
