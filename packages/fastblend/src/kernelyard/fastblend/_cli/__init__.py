"""The command `kernelyard-fastblend`. Each subcommand's module has its options and its job."""

from .._runtime import Command
from . import deflicker, interpolate

COMMAND = Command(
    name="kernelyard-fastblend",
    description="Deflickers and restyles video.",
    distribution="kernelyard-fastblend",
    extra="video",
    subcommands={"deflicker": deflicker, "interpolate": interpolate},
)
