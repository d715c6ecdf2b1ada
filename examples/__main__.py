"""Runs plugins on real data, prints what they measured, and saves a picture for each."""

import argparse
import importlib
import time
from pathlib import Path

import torch

from .files import interruptible
from .pictures import save_panels

PLUGINS = ["splat_raster", "pointops_rpe", "fastblend", "addernet"]
DEMOS = ["pipeline", *PLUGINS]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m examples", description=__doc__)
    parser.add_argument("plugins", nargs="*", metavar="DEMO", help=f"any of {', '.join(DEMOS)}")
    parser.add_argument("--cpu", action="store_true", help="use the CPU even if there is a GPU")
    parser.add_argument("--output", type=Path, default=Path("demo-output"), metavar="FOLDER")
    options = parser.parse_args()
    if unknown := set(options.plugins) - set(DEMOS):
        parser.error(f"no such demo: {', '.join(sorted(unknown))}")
    try:
        options.output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"--output: {error}")
    device = torch.device("cuda" if torch.cuda.is_available() and not options.cpu else "cpu")

    for plugin in options.plugins or DEMOS:
        demo = importlib.import_module(f".{plugin}", __package__)
        used = plugin if plugin in PLUGINS else PLUGINS[0]
        backend = importlib.import_module(f"kernelyard.{used}").backend(device)
        print(f"{plugin} on {backend}: {demo.__doc__}", flush=True)
        torch.manual_seed(0)
        start = time.perf_counter()
        panels = demo.run(device)
        seconds = time.perf_counter() - start
        picture = options.output / f"{plugin}.png"
        save_panels(picture, panels)
        print(f"  {seconds:.1f} s; saved {picture}")


if __name__ == "__main__":
    with interruptible():
        main()
