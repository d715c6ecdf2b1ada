"""Finding out, before a command starts to work, whether its GPU can be used."""

import warnings

import torch

from ..native import Native
from .ranks import device_of_process


def _try_gpu(native: Native, device: torch.device) -> None:
    """Runs a kernel of torch's, and has the plugin check that it can run its own."""
    torch.ones(1, device=device).item()
    native.check_gpu(torch.cuda.current_device() if device.index is None else device.index)


def usable_device(native: Native, given: str | None) -> torch.device:
    """The device for `--device`. A GPU that cannot be used is a ValueError that says why."""
    try:
        with warnings.catch_warnings():
            if given and given.partition(":")[0] == "cuda":
                warnings.simplefilter("ignore")  # the error says the same
                torch.cuda.init()  # it names the cause, where a count of 0 GPUs would not
            device = native.choose_device(given)
            if device.type == "cuda":
                warnings.simplefilter("ignore")
                _try_gpu(native, device_of_process(device))
    except (RuntimeError, AssertionError) as error:  # a torch without CUDA asserts
        cause = str(error).strip().partition("\n")[0].rstrip(".")
    else:
        return device
    raise ValueError(f"the GPU cannot be used: {cause}. To do without it, add --device cpu")
