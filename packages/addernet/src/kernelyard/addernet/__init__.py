"""AdderNet's L1 layers and networks, on CUDA and the CPU."""

from . import compat, models, reference
from ._convert import convert
from ._functional import adder2d
from ._layers import Adder1d, Adder2d, AdderLinear
from ._plugin import backend
from ._quantize import QuantizedAdder, quantize
from ._rescaling import StepRescaler

__all__ = [
    "Adder1d",
    "Adder2d",
    "AdderLinear",
    "QuantizedAdder",
    "StepRescaler",
    "adder2d",
    "backend",
    "compat",
    "convert",
    "models",
    "quantize",
    "reference",
]
