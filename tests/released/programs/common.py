"""What the four programs share."""

import math
import random

import torch


def uniform(seed, *shape, low=-1.0, high=1.0, device="cpu"):
    """Random numbers that are the same for every version of torch and every processor."""
    generator = random.Random(seed)
    numbers = [low + (high - low) * generator.random() for _ in range(math.prod(shape))]
    return torch.tensor(numbers).view(shape).to(device)


def with_fixed_weights(model):
    with torch.no_grad():
        for seed, (_, parameter) in enumerate(sorted(model.named_parameters())):
            parameter.copy_(uniform(seed, *parameter.shape))
    return model


def loss_of(output):
    """A scalar whose gradient differs for each element of `output`."""
    return (output * uniform(99, *output.shape, device=output.device)).sum()


def output_and_gradients(output, *inputs):
    return [output.detach(), *torch.autograd.grad(loss_of(output), inputs)]


def unpickle(path, device="cpu"):
    return torch.load(path, device, weights_only=False)


def shapes_in(model):
    """The names and shapes that a `state_dict` of the model must have, as one text."""
    return " ".join(f"{name}{list(x.shape)}" for name, x in sorted(model.state_dict().items()))
