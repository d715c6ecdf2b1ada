import torch
from torch import nn

from kernelyard import addernet
from kernelyard.addernet.compat import adder


def arguments(name, folder):
    def model():
        return nn.Sequential(addernet.Adder2d(4, 2, 3), nn.BatchNorm2d(2))

    def rescaler():
        trained = model()
        found = addernet.StepRescaler(trained)
        trained(images).square().sum().backward()
        return found

    images, weight, output = (
        torch.randn(2, 4, 5, 5),
        torch.randn(2, 4, 3, 3),
        torch.randn(2, 2, 3, 3),
    )
    inputs = {"Adder1d.forward": images[0], "AdderLinear.forward": images[0].mT}
    models = {
        "convert": lambda: nn.Sequential(nn.Conv2d(4, 2, 3), nn.BatchNorm2d(2)),
        "save_quantized": lambda: addernet.quantize(model(), images),
    }
    return {
        **dict.fromkeys(["in_channels", "in_features", "input_channel"], 4),
        **dict.fromkeys(["out_channels", "out_features", "output_channel", "num_classes"], 2),
        **dict.fromkeys(["kernel_size", "KW", "KH"], 3),
        **dict.fromkeys(["SW", "SH"], 1),
        **dict.fromkeys(["PW", "PH"], 0),
        **dict.fromkeys(["output", "grad_out", "grad_output"], output),
        **dict.fromkeys(["weight", "W"], weight),
        **dict.fromkeys(["X", "calibration"], images),
        "input": inputs.get(name, images),
        "grad_in": torch.zeros_like(images),
        "grad_weight": torch.zeros_like(weight),
        "model": models.get(name, model)(),
        **dict.fromkeys(["x1", "x2"], images),
        **dict.fromkeys(["additions", "multiplications"], 1),
        "path": folder / "model.npz",
        "layer": model()[0],
        "low": -1.0,
        "high": 1.0,
        "sparsity": 0.5,
        "Adder1d": lambda: addernet.Adder1d(5, 2, 3),
        "Adder2d": lambda: addernet.Adder2d(4, 2, 3),
        "AdderLinear": lambda: addernet.AdderLinear(5, 2),
        "QuantizedAdder": lambda: addernet.QuantizedAdder(model()[0], -1, 1),
        "StepRescaler": rescaler,
        "Adder2D": lambda: adder.Adder2D(4, 2, 3),
        "adder2d": lambda: adder.adder2d(4, 2, 3),
    }
