"""L1 distances, and AdderNet's layers and networks, on CUDA and the CPU."""

from . import compat, models, reference
from ._convert import convert
from ._functional import adder2d, cdist
from ._hardware import Operations, count_operations, save_quantized
from ._layers import Adder1d, Adder2d, AdderLinear
from ._plugin import backend
from ._quantize import QuantizedAdder, quantize
from ._rescaling import StepRescaler
from ._runtime import allow_loading as _allow_loading

__all__ = [
    "Adder1d",
    "Adder2d",
    "AdderLinear",
    "Operations",
    "QuantizedAdder",
    "StepRescaler",
    "adder2d",
    "backend",
    "cdist",
    "compat",
    "convert",
    "count_operations",
    "models",
    "quantize",
    "reference",
    "save_quantized",
]

_allow_loading(Operations)
