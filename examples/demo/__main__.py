"""Runs plugins on real data, prints what they measured, and saves a picture for each."""

import argparse
import importlib
import sys
import time
from pathlib import Path

import torch

from .pictures import save_panels

PLUGINS = ["splat_raster", "pointops_rpe", "fastblend", "addernet"]
DEMOS = ["pipeline", *PLUGINS]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m examples", description=__doc__)
    parser.add_argument("demos", nargs="*", metavar="DEMO", help=f"any of {', '.join(DEMOS)}")
    parser.add_argument("--cpu", action="store_true", help="use the CPU even if there is a GPU")
    parser.add_argument("--output", type=Path, default=Path("demo-output"), metavar="FOLDER")
    options = parser.parse_args()
    if unknown := set(options.demos) - set(DEMOS):
        parser.error(f"no such demo: {', '.join(sorted(unknown))}")
    try:
        options.output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"--output: {error}")
    return options


def run(name: str, device: torch.device, folder: Path) -> None:
    demo = importlib.import_module(f".{name}", __package__)  # so that it needs no other's plugin
    plugin = name if name in PLUGINS else "splat_raster"  # the pipeline uses all four
    backend = importlib.import_module(f"kernelyard.{plugin}").backend(device)
    print(f"{name} on {backend}: {demo.__doc__}", flush=True)
    torch.manual_seed(0)
    start = time.perf_counter()
    panels = demo.run(device)
    seconds = time.perf_counter() - start
    picture = folder / f"{name}.png"
    save_panels(picture, panels)
    print(f"  {seconds:.1f} s; saved {picture}")


def main() -> None:
    options = parse()
    device = torch.device("cuda" if torch.cuda.is_available() and not options.cpu else "cpu")
    try:
        for name in options.demos or DEMOS:
            run(name, device, options.output)
    except KeyboardInterrupt:
        print("stopped", file=sys.stderr)
        sys.exit(130)


if __name__ == "__main__":
    main()
