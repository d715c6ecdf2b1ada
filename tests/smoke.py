"""Run as `python smoke.py MODE PLUGIN...`: checks one kernel of each against its reference."""

import importlib
import itertools
import os
import sys

import torch


def call(plugin, device):
    """The name of a function that the plugin and its reference share, and arguments for it."""

    def floats(*shape):
        return torch.rand(shape, device=device)

    def indices(*shape):
        return torch.randint(4, shape, device=device)

    if plugin == "addernet":
        return "adder2d", [floats(2, 4, 6, 6), floats(5, 4, 3, 3)], {}
    if plugin == "fastblend":
        return "remap", [floats(1, 4, 4, 3), indices(1, 4, 4, 2)], {"patch_size": 3}
    if plugin == "pointops_rpe":
        return (
            "dot_prod_with_idx",
            [floats(4, 2, 8), indices(9), floats(4, 2, 8, 3), indices(9, 3)],
            {},
        )
    ranges = torch.arange(2, device=device).view(1, 1, 2) * 9
    tiles = importlib.import_module("kernelyard.splat_raster").TileLists(ranges, indices(9))
    conics = floats(4, 3)
    conics[:, 1] = 0
    return "rasterize", [8 * floats(4, 2), conics, floats(4, 3), floats(4), tiles, 8, 8], {}


def check(plugin, device, run=lambda function: function()):
    torch.manual_seed(0)
    module = importlib.import_module(f"kernelyard.{plugin}")
    name, arguments, options = call(plugin, device)
    actual = run(lambda: getattr(module, name)(*arguments, **options))
    torch.testing.assert_close(actual, getattr(module.reference, name)(*arguments, **options))
    print(module.__file__, flush=True)


def in_a_graph(function):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = function()
    graph.replay()
    return result


def in_every_order(plugins):
    """Each in a child that has imported only torch."""
    torch.testing.assert_close(torch.ones(1), torch.ones(1))  # or each child pays for its imports
    for order in itertools.permutations(plugins):
        if not (child := os.fork()):
            for plugin in order:
                check(plugin, "cpu")
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0, order


if __name__ == "__main__":
    mode, *plugins = sys.argv[1:]
    if mode == "every-order":
        in_every_order(plugins)
    else:
        for plugin in plugins:
            check(plugin, "cuda", in_a_graph) if mode == "cuda-graph" else check(plugin, mode)
