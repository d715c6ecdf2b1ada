"""A user's program for addernet."""

import hashlib

import torch
from torch import nn

from kernelyard import addernet
from kernelyard.addernet import Adder1d, Adder2d, AdderLinear, QuantizedAdder, StepRescaler
from kernelyard.addernet.compat import adder, adder_cuda

from .common import (
    loss_of,
    output_and_gradients,
    shapes_in,
    uniform,
    unpickle,
    with_fixed_weights,
)

# A difference in the last bit can round an 8-bit layer's input the other way.
TOLERANCES = {"use_quantized_models": 2e-2}
INPUT_SHAPES = {
    "Adder1d": (2, 4, 9),
    "Adder2d": (2, 4, 6, 7),
    "AdderLinear": (2, 3, 5),
    "adder2d": (2, 4, 6, 7),
    "Adder2D": (2, 4, 6, 7),
}


def new_layers():
    return {
        "Adder1d": Adder1d(4, 3, 4, padding="same", padding_mode="reflect", eta=None),
        "Adder2d": Adder2d(4, 6, (3, 2), (2, 1), 1, (1, 2), groups=2, eta=0.1),
        "AdderLinear": AdderLinear(5, 3),
        "adder2d": adder.adder2d(4, 3, 3, 2, 1, bias=True),
        "Adder2D": adder.Adder2D(4, 4, 3, padding=1, sparsity=0.3, groups=2),
    }


def new_network():
    network = nn.Sequential(
        nn.Conv2d(3, 4, 1, bias=False),
        nn.Conv2d(4, 6, 3, padding=1, bias=False),
        nn.BatchNorm2d(6),
    )
    return addernet.convert(network, skip="0")


def short_resnet():
    """ResNet-20 cut down to its first block."""
    model = addernet.models.resnet20(5)
    model.layer1, model.layer2, model.layer3 = model.layer1[:1], nn.Identity(), nn.Identity()
    model.fc = nn.Conv2d(16, 5, 1, bias=False)
    return model


def pictures(device="cpu"):
    return uniform(1, 4, 3, 8, 8, device=device)


def write(folder):
    resnet, network = short_resnet(), new_network()
    for _ in range(100):  # to settle the batch norms' statistics
        resnet(pictures())
        network(pictures())
    layers = new_layers()
    rescaled = with_fixed_weights(Adder2d(3, 2, 3))
    optimizer = torch.optim.SGD(rescaled.parameters(), lr=0.1)
    objects = {
        **layers,
        "QuantizedAdder": QuantizedAdder(layers["Adder2d"], -0.9, 0.8),
        "StepRescaler": (rescaled, StepRescaler(rescaled, optimizer)),
        "resnet": resnet.eval(),
        "quantized resnet": addernet.quantize(resnet, pictures()),
    }
    torch.save(objects, folder / "objects.pt")
    models = {**layers, "network": network, "quantized": addernet.quantize(network, pictures())}
    torch.save({name: x.state_dict() for name, x in models.items()}, folder / "state_dicts.pt")


def run_layers(layers, device):
    results = {}
    for name, shape in INPUT_SHAPES.items():
        layer, input = layers[name].to(device), uniform(2, *shape, device=device).requires_grad_()
        weight = layer.adder if hasattr(layer, "adder") else layer.weight
        results[name] = [repr(layer), *output_and_gradients(layer(input), input, weight)]
    return results


def use_pickled_layers(folder, device):
    objects = unpickle(folder / "objects.pt", device)
    results = run_layers(objects, device)
    results["QuantizedAdder"] = objects["QuantizedAdder"](uniform(2, 2, 4, 6, 7, device=device))
    layer, rescaler = objects["StepRescaler"]
    loss_of(layer(pictures(device))).backward()
    layer.weight.grad *= 3
    rescaler.rescale()
    rescaler.remove()
    results["StepRescaler"] = layer.weight.grad
    return results


def use_whole_model(folder, device):
    model = unpickle(folder / "objects.pt", device)["resnet"]
    return {"resnet": output_and_gradients(model(pictures(device)), model.fc.weight)}


def use_state_dicts(folder, device):
    states = torch.load(folder / "state_dicts.pt", weights_only=True)
    models = {**new_layers(), "network": new_network()}
    for name, model in models.items():
        model.load_state_dict(states[name])
    results = run_layers(models, device)
    results["network"] = models["network"].to(device).eval()(pictures(device)).detach()
    for name in ("resnet18", "resnet20", "resnet50"):
        shapes = shapes_in(getattr(addernet.models, name)())
        results[name] = hashlib.sha256(shapes.encode()).hexdigest()
    return results


def use_quantized_models(folder, device):
    states = torch.load(folder / "state_dicts.pt", weights_only=True)
    objects = unpickle(folder / "objects.pt", device)
    restored = addernet.quantize(new_network(), 5 * pictures())
    restored.load_state_dict(states["quantized"])
    models = {
        "pickled": objects["quantized resnet"],
        "restored": restored.to(device),
        "from a pickled model": addernet.quantize(objects["resnet"], [(pictures(), None)]),
    }
    return {name: model(pictures(device)) for name, model in models.items()}


def use_functions(folder, device):
    input = uniform(1, 2, 4, 6, 7, device=device).requires_grad_()
    weight = uniform(2, 6, 2, 3, 3, device=device).requires_grad_()
    bias = uniform(3, 6, device=device).requires_grad_()
    output = addernet.adder2d(input, weight, bias, 2, (1, 0), groups=2, eta=0.3)
    results = {"adder2d": output_and_gradients(output, input, weight, bias)}
    results["reference"] = addernet.reference.adder2d(input, weight, bias, groups=2).detach()
    output = adder.adder2d_function(input[:, :2], weight, 1, 1)
    results["adder2d_function"] = output_and_gradients(output, input, weight)

    input, weight, window = input.detach(), weight.detach(), (3, 3, 1, 1, 0, 0, 2, 2)
    output = input.new_zeros(2, 6, 4, 5)
    grad_input, grad_weight = torch.zeros_like(input), torch.zeros_like(weight)
    adder_cuda.forward(input, weight, output, *window)
    adder_cuda.backward_input(output, input, weight, grad_input, *window)
    adder_cuda.backward_weight(output, input, weight, grad_weight, *window)
    results["adder_cuda"] = [output, grad_input, grad_weight]
    return results


def use_training_loop(folder, device):
    network = with_fixed_weights(new_network()).to(device)
    optimizer = torch.optim.SGD(network.parameters(), lr=0.01, momentum=0.9)
    StepRescaler(network, optimizer)
    for _ in range(3):
        optimizer.zero_grad()
        for half in pictures(device).chunk(2):
            loss_of(network(half)).backward()
        optimizer.step()
    return {name: parameter.detach() for name, parameter in network.named_parameters()}
