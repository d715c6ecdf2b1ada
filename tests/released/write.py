"""Writes a release's folder with the plugins that are installed. See README.md."""

import argparse
import importlib
from pathlib import Path

import torch

HERE = Path(__file__).parent
PLUGINS = ["addernet", "fastblend", "pointops_rpe", "splat_raster"]


def write_plugin(plugin, folder):
    program = importlib.import_module(f"tests.released.programs.{plugin}")
    folder.mkdir(parents=True)
    torch.manual_seed(0)
    program.write(folder)
    uses = {name: use for name, use in vars(program).items() if name.startswith("use_")}
    results = {}
    for name, use in uses.items():
        torch.manual_seed(0)  # as before each test
        results[name] = use(folder, torch.device("cpu"))
    torch.save(results, folder / "results.pt")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", help="the short hash of its commit")
    parser.add_argument("--plugins", nargs="+", choices=PLUGINS, default=PLUGINS)
    options = parser.parse_args()
    for plugin in options.plugins:
        write_plugin(plugin, HERE / options.release / plugin)
