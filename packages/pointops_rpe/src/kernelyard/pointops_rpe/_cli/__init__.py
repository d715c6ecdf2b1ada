"""The command `kernelyard-points`. Each subcommand is a module with `add_options` and `run`.

The libraries of the extra `lidar` are imported only by `run`, so `--help` works without them.
"""

from .._runtime import Command
from . import eval, label, train

COMMAND = Command(
    name="kernelyard-points",
    description="Learns the classes of a LiDAR survey, and labels its tiles.",
    distribution="kernelyard-pointops-rpe",
    extra="lidar",
    subcommands={"train": train, "label": label, "eval": eval},
)
