"""The demo's pipeline of all four plugins gives one answer, however it is called."""

import copy
import importlib
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from kernelyard_testing import assert_all_near, assert_near, needs_gpu

pytest.importorskip("skimage")
pipeline = importlib.import_module("examples.demo.pipeline")
pytestmark = pytest.mark.unsanitized


class Job:
    def __init__(self, device):
        self.scene = pipeline.load_scene(torch.device(device), shrink=10)
        self.model = pipeline.Pipeline(self.scene).to(device)
        self.noisy = self.scene.colours + 0.2 * torch.randn_like(self.scene.colours)
        self.flicker = 0.05 * torch.randn(5, 1, 1, 3, device=device)

    def __call__(self, wrap=lambda model: model):
        """The picture, the score, the score's gradient for all parameters, and the steady video."""
        model = copy.deepcopy(self.model)
        picture, score = wrap(model)(self.noisy, self.scene)
        gradients = torch.autograd.grad(score, list(model.parameters()))
        guide = pipeline.flight(model, self.noisy, self.scene.camera, len(self.flicker))
        video = pipeline.steadied(guide, (1 - guide + self.flicker).clamp(0, 1))
        return [picture.detach(), score.detach(), video, *gradients]


def assert_same(actual, expected, tolerance=1e-4):
    assert_all_near(actual[:3], expected[:3], tolerance)
    # A few gradients are zero but for rounding, so each is measured against its part's largest.
    for got, wanted in zip(actual[3:], expected[3:], strict=True):
        torch.testing.assert_close(
            got, wanted, rtol=0, atol=1e-8 + 10 * tolerance * wanted.abs().max()
        )


def test_one_backward_reaches_every_parameter(device):
    job = Job(device)
    for (name, _), gradient in zip(job.model.named_parameters(), job()[3:], strict=True):
        assert 0 < gradient.abs().max() < torch.inf, name


def test_compiled(device):
    job = Job(device)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):  # for older torches
        actual = job(lambda model: torch.compile(model, fullgraph=True))
    assert_same(actual, job())


def test_steadying_inside_a_compiled_function(device):
    guide = pipeline.load_scene(device, shrink=10).photograph.expand(3, -1, -1, -1)
    style = guide * torch.tensor([1, 0.8, 0.9], device=device).view(3, 1, 1, 1)
    assert_near(torch.compile(pipeline.steadied)(guide, style), pipeline.steadied(guide, style))


def test_from_two_threads(device):
    job = Job(device)
    with ThreadPoolExecutor(2) as pool:
        results = [pool.submit(job) for _ in range(4)]
    for result in results:
        assert_same(result.result(), job())


@pytest.mark.filterwarnings("ignore:.*fork")
def test_in_data_loader_workers():
    job = Job("cpu")
    options = {"num_workers": 2, "timeout": 120, "multiprocessing_context": "fork"}
    expected = job()  # starts the thread pool that a child would await
    results = list(torch.utils.data.DataLoader([0, 1], collate_fn=lambda _: job(), **options))
    assert len(results) == 2
    for result in results:
        assert_same(result, expected)


@needs_gpu
def test_on_a_side_stream():
    job = Job("cuda")
    expected, noisy, job.noisy = job(), job.noisy, torch.zeros_like(job.noisy)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)  # work on any other stream would see the zeros
        job.noisy.copy_(noisy)
        assert_same(job(), expected)
