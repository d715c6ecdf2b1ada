import gc
import weakref

import pytest
import torch

from kernelyard.fastblend import __main__ as command


@pytest.fixture
def pan():
    """Makes a camera's pan over a textured wall: the guide, its true style, and that flickering."""

    def make(count=7, height=40, width=52, seed=0):
        generator = torch.Generator().manual_seed(seed)
        coarse = torch.rand(
            1, 6, height // 3 + 2, (width + 2 * count) // 3 + 2, generator=generator
        )
        wall = torch.nn.functional.interpolate(coarse, scale_factor=3, mode="bilinear")[0]
        wall = (40 + 170 * wall).movedim(0, 2).round()
        views = torch.stack([wall[:height, 2 * t : 2 * t + width] for t in range(count)])
        flicker = 10 * torch.randn(count, 1, 1, 3, generator=generator)
        parts = views[..., :3], views[..., 3:], views[..., 3:] + flicker
        return [x.round().clamp(0, 255).byte() for x in parts]

    return make


@pytest.fixture
def run(capsys):
    """Runs the command, and returns its notes. `run.printed` is what it put on stdout."""

    def run(*arguments, status=0):
        assert command.main([*map(str, arguments), "--quiet"]) == status
        run.printed, notes = capsys.readouterr()
        return notes

    return run


@pytest.fixture
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def most_held(monkeypatch):
    """Runs a stream to its end, and returns the most uploads of a module that it held at once."""

    def measure(module, make_stream, *clips, **options):
        alive, upload = [], module.uploaded

        def tracked(*arguments):
            alive.append(weakref.ref(copy := upload(*arguments)))
            return copy

        with monkeypatch.context() as patch:
            patch.setattr(module, "uploaded", tracked)
            gc.disable()  # a finished frame must not wait for the collector
            try:
                stream = make_stream(*clips, **options)
                return max(sum(x() is not None for x in alive) for _ in stream)
            finally:
                gc.enable()

    return measure
