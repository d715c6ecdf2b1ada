import random
from dataclasses import replace

import pytest
import torch

from kernelyard.fastblend import Settings, match, reference
from kernelyard.fastblend._matching.level import Level
from kernelyard.fastblend._matching.pictures import Pictures
from kernelyard.fastblend._matching.search import NEIGHBOUR_MOVES, Search, level_sizes
from kernelyard.fastblend._ops.matching import neighbour_move, random_move, tracking_move
from kernelyard.fastblend._settings import patch_sizes
from kernelyard_testing import assert_near, for_reference, golden, needs_gpu

NAMES = "source_guide", "target_guide", "source_style"
SEARCHES = [Settings(), Settings.fastblend(iterations=3)]


def pictures(batch=2, height=17, width=22, guides=3, styles=3):
    sizes = (guides, guides, styles)
    return [torch.randint(256, (batch, height, width, n), dtype=torch.uint8) for n in sizes]


class Replay(Search):
    """Takes FastBlend's recorded draws in place of its own."""

    def __init__(self, settings, style_term, case):
        super().__init__(settings, style_term)
        self.draws = zip(case["order"].tolist(), case["steps"], strict=True)

    def _stages(self):
        order, steps = next(self.draws)
        moves = [NEIGHBOUR_MOVES[n] for n in order]
        return [[move] for move in (*moves, *steps, *self._tracking_moves())]

    def _improve(self, level, moves, *, rescore=False, given=None):
        if moves and torch.is_tensor(moves[0]):
            return self._offer(level, level.propose(moves[0]))
        return super()._improve(level, moves, rescore=rescore, given=given)


class Stepping(Level):
    def propose(self, move):
        return (self.field + move).short() if torch.is_tensor(move) else super().propose(move)


@pytest.mark.parametrize("name", ["m0", "m1", "m2"])
def test_golden_replay(backend, name):
    case = golden("fastblend/matcher.npz", backend, f"{name}_")
    patch, iterations, weight, mean, pairwise, tracking = case["params"].tolist()
    settings = Settings.fastblend(patch_size=int(patch), iterations=int(iterations))
    settings = replace(settings, guide_weight=weight, tracking=int(tracking))
    search = Replay(settings, "pairwise" if pairwise else "mean" if mean else "own", case)
    given = Pictures(*(case[name].float() for name in NAMES))
    level = Stepping(given, *given[0].shape[1:3], patch_sizes(settings)[0])
    level.field.copy_(case["nnf_in"])
    level.vote(level.field, batch_mean=bool(mean))
    search._improve(level, [], rescore=True)
    assert_near(level.errors, case["error_in"])
    search.refine_as_fastblend(level)
    # With a mean style, float32 flips a few near ties.
    assert (level.field != case["nnf_out"]).any(3).float().mean() <= 0.01 * mean
    level.field.copy_(case["nnf_out"])
    assert_near(level.blend().style, case["target_style"])


@pytest.mark.parametrize("name", ["p0", "p1"])
def test_golden_pyramid(backend, name):
    case = golden("fastblend/pyramid.npz", backend, f"{name}_")
    height, width, patch, iterations = case["params"].tolist()
    sizes = level_sizes((height, width), patch + 2 * (iterations - 1))
    assert list(map(list, sizes)) == case["sizes"].tolist()
    for number, size in enumerate(sizes):
        exact, packed = (
            Level(Pictures(*[x] * 3), *size, 1) for x in (case["image"].float(), case["image"])
        )
        if (expected := case.get(f"level{number}")) is not None:
            assert_near(exact.source[..., 3:], expected)
            assert (packed.source[..., 4:7] - expected).abs().max() < 0.501
        if number:
            exact.start(case[f"nnf{number - 1}"].short(), stretch=True)
            assert torch.equal(exact.field.int(), case[f"nnf{number - 1}_up"].int())


@pytest.mark.parametrize("seed", range(24))
def test_a_level_keeps_the_references_errors_and_votes(backend, seed):
    choose = random.Random(seed).choice
    patch, floats = [1, 3, 5, 5, 7, 9, 13, 17][seed % 8], 8 <= seed < 16
    counts = [1, 3, 6] if floats else [1, 3, 4]
    guide_counts = counts if seed < 16 else [5, 8, 12]
    given = pictures(
        choose([1, 3]), choose([1, 9, 20]), choose([2, 19]), choose(guide_counts), choose(counts)
    )
    guide, target, style = map(for_reference, (x.float() for x in given))
    given = Pictures(*((x.float() if floats else x).to(backend) for x in given))
    level = Level(given, *guide.shape[1:3], patch)
    level.start(None, random=True, seed=seed)
    level.vote(level.field, batch_mean=False)
    voted = reference.remap(style, for_reference(level.field), patch_size=patch)
    voted = voted if floats else (voted + 0.5).floor()
    level.improve([], 2.5, rescore=True)
    before = level.errors.clone()
    moves = [neighbour_move(0, 1), random_move(3, 1), tracking_move(-1), neighbour_move(-2, 0)]
    level.improve(moves * 5, 2.5)
    nnf = for_reference(level.field)
    terms = (
        reference.patch_error(a, nnf, b, patch_size=patch)
        for a, b in [(guide, target), (style, voted)]
    )
    assert_near(level.errors, 2.5 * next(terms) + next(terms))
    assert (level.errors <= before).all()
    assert_near(level.blend().style, reference.remap(style, nnf, patch_size=patch))


@pytest.mark.parametrize(("guides", "styles"), [(2, 4), (2, 6), (9, 3)])
@pytest.mark.parametrize("deep", [False, True])
def test_the_sharp_vote_matches_its_reference(backend, guides, styles, deep):
    guide, target, style = pictures(guides=guides, styles=styles)
    style = style + torch.rand(style.shape) if deep else style
    given = Pictures.for_8_bit_search(*(x.to(backend) for x in (guide, target, style)), 5)
    assert (given.source_guide.dtype == torch.uint8) == (styles <= 4)
    level = Level(given, 17, 22, 5)
    level.start(None, random=True)
    level.errors.uniform_(0, 1e6)
    errors = for_reference(level.errors) / (25 * (10 * guides + styles))
    inputs = style.double(), for_reference(level.field), guide.double(), target.double(), errors
    assert_near(level.blend(10).style, reference.weighted_remap(*inputs, patch_size=5))


@pytest.mark.parametrize("settings", SEARCHES, ids=["quick", "fastblend"])
@pytest.mark.parametrize("style_term", ["own", "mean", "pairwise"])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_it_finds_a_pan(device, pan, settings, style_term, dtype):
    guide, truth, _ = (x.to(device, dtype) for x in pan(5, 56, 64))
    settings = replace(settings, tracking=1)
    found = match(
        guide[[0, 4]], guide[[2, 2]], truth[[0, 4]], style_term=style_term, settings=settings
    )
    shifts = found.nnf[:, 8:-8, 12:-12, 1] - torch.arange(12, 52, device=device)
    assert (shifts == shifts.new_tensor([4, -4])[:, None, None]).float().mean() > 0.98
    assert (found.style - truth[2])[:, 8:-8, 12:-12].abs().mean() < 0.5


@pytest.mark.parametrize(
    "settings", [*SEARCHES, Settings(patch_size=1), Settings.fastblend(patch_size=1, iterations=1)]
)
@pytest.mark.parametrize("size", [(1, 1), (3, 70), (25, 25), (30, 51), (53, 107)])
def test_a_frame_matches_itself(device, settings, size):
    """FastBlend has no level for the small ones, and misreads its first field in the others."""
    if settings.search == "fastblend" and len(level_sizes(size, patch_sizes(settings)[0])) > 1:
        size = 64, 96  # its way to odd sides shifts the matches
    guide, _, style = (x.to(device) for x in pictures(1, *size))
    found = match(guide, guide, style, settings=settings)
    assert found.nnf.dtype == torch.int32
    assert (found.style - style).abs().mean() < 0.5


def shift_found(found):
    """The usual step across from a target pixel to its match, away from the edges."""
    columns = found.nnf[:, 8:-8, 12:-12, 1].cpu()
    return int((columns - torch.arange(12, 12 + columns.shape[2])).median())


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
@pytest.mark.parametrize(("weight", "shift"), [(0, 2), (0.05, 2), (20, -2)])
def test_the_heavier_guide_decides(device, pan, dtype, weight, shift):
    guide, other, _ = (x.to(device, dtype) for x in pan(3, 56, 64))
    other = other.repeat(1, 1, 1, 2)[..., :5]
    extra_guides = [(other[1:2], other[:1], weight)]
    found = match(guide[1:2], guide[2:], guide[:1] * 0, extra_guides=extra_guides)
    assert shift_found(found) == shift


def test_16_bits_guide_the_search_and_come_through_it(device, pan):
    guide = (pan(3, 56, 64)[0].int() + 40_000).to(device, torch.uint16)  # within one 8-bit level
    style = torch.randint(2**16, guide[:1].shape) // 256 + 30_000
    settings = Settings(vote="mean")
    found = match(guide[:1], guide[2:], style.to(device, torch.uint16), settings=settings)
    assert shift_found(found) == 4
    expected = reference.remap(style.double(), for_reference(found.nnf), patch_size=5)
    assert (found.style.cpu() - expected).abs().max() < 0.1


def test_a_wide_guide_with_a_huge_patch_does_not_overflow():
    """The largest error, side^2 * 12 * 255^2, fits 32 bits at a side of 73 and not at 75."""
    black, white = (torch.full((1, 76, 76, 12), n, dtype=torch.uint8) for n in (0, 255))
    assert Pictures.in_one_dtype(black, white, black[..., :1], 73).source_guide.dtype == torch.uint8
    assert Pictures.in_one_dtype(black, white, black[..., :1], 75).source_guide.is_floating_point()


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_gains_scale_the_sources_guide_alone(backend, dtype):
    guide, target, style = (x.to(backend, dtype) for x in pictures())
    gains = 2 * torch.rand(2, 3, device=backend)
    level = Level(Pictures(guide, target, style, gains=gains), 17, 22, 1)
    expected = guide * gains[:, None, None]
    expected = expected.clamp(max=255) if dtype == torch.uint8 else expected
    assert (level.source[..., :3] - expected).abs().max() < 0.501
    assert torch.equal(level.source[..., level.geometry.guide_channels :][..., :3], style)
    assert torch.equal(level.target[..., :3], target)


def test_seeds_repeat_whatever_the_batch(backend):
    given = [x.to(backend) for x in pictures(3, 30, 60)]
    whole, other = (match(*given, settings=Settings(seed=seed)).nnf for seed in (4, 5))
    assert torch.equal(match(*(x[1:] for x in given), settings=Settings(seed=4)).nnf, whole[1:])
    assert not torch.equal(whole, other)


@needs_gpu
@pytest.mark.parametrize(
    "settings", [Settings(initialize="random", tracking=1), Settings.fastblend(patch_size=9)]
)
@pytest.mark.parametrize("style_term", ["own", "pairwise"])
@pytest.mark.parametrize("guides", [3, 8])
def test_cuda_finds_the_cpus_field(pan, settings, style_term, guides):
    guide, _, style = pan(5, 75, 91)
    guide = guide.repeat(1, 1, 1, 3)[..., :guides]
    given, options = (
        (guide[:4], guide[1:], style[:4]),
        {"settings": settings, "style_term": style_term},
    )
    expected, actual = match(*given, **options), match(*(x.cuda() for x in given), **options)
    assert torch.equal(actual.nnf.cpu(), expected.nnf)
    assert_near(actual.style, expected.style)


@needs_gpu
@pytest.mark.unsanitized
@pytest.mark.parametrize("style_term", ["own", "mean", "pairwise"])
def test_a_cuda_graph_holds_a_match(style_term):
    """So nothing in it waits for the GPU, or goes through the host."""
    static, fresh = ([x.cuda() for x in pictures(2, 60, 70)] for _ in range(2))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = match(*static, style_term=style_term)
    for target, x in zip(static, fresh, strict=True):
        target.copy_(x)
    graph.replay()
    assert all(map(torch.equal, found, match(*fresh, style_term=style_term)))


@pytest.mark.unsanitized
def test_it_compiles_whole(device):
    given = [x.to(device) for x in pictures()]
    compiled = torch.compile(match, fullgraph=True, backend="aot_eager")
    assert all(map(torch.equal, compiled(*given), match(*given)))


def test_nans_and_an_empty_batch_give_fields_in_range(backend):
    guide, target, style = (x.float().to(backend) for x in pictures(2, 30, 30))
    guide[0, 5, 5], style[1, 9] = torch.nan, torch.inf
    nnf = match(guide, target, style).nnf
    assert 0 <= nnf.min() <= nnf.max() < 30
    assert match(guide[:0], target[:0], style[:0]).nnf.shape == (0, 30, 30, 2)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"target_guide": torch.zeros(2, 17, 22, 1)}, ValueError, "target_guide: expected shape"),
        ({"source_style": torch.zeros(2, 17, 9, 3)}, ValueError, "source_style: expected shape"),
        ({"source_guide": torch.zeros(17, 22, 3)}, ValueError, r"source_guide: expected shape \[B"),
        ({"source_guide": torch.zeros(2, 0, 22, 3)}, ValueError, "source_guide: expected H, W"),
        (
            {"source_style": torch.zeros(2, 17, 22, 3).long()},
            TypeError,
            "source_style: expected dtype",
        ),
        (
            {"source_style": torch.zeros(2, 17, 22, 3, device="meta")},
            ValueError,
            "source_style: expected device",
        ),
        (
            {"extra_guides": [(*pictures()[:2], -1)]},
            ValueError,
            r"extra_guides\[0\]: expected a weight",
        ),
        (
            {"extra_guides": [(*pictures(3)[:2], 1)]},
            ValueError,
            r"extra_guides\[0\]: expected shape",
        ),
        ({"extra_guides": pictures()}, TypeError, r"expected \(source, target, weight\)"),
        ({"style_term": "median"}, ValueError, "style_term: expected one of"),
        ({"settings": {"seed": 1}}, TypeError, "settings: expected a Settings"),
        (
            {**dict(zip(NAMES, pictures(3), strict=True)), "style_term": "pairwise"},
            ValueError,
            "pairs need an even batch",
        ),
    ],
)
def test_bad_arguments(changes, error, message):
    with pytest.raises(error, match=message):
        match(**dict(zip(NAMES, pictures(), strict=True)) | changes)


@pytest.mark.parametrize(
    "given",
    [{"patch_size": 0}, {"patch_size": 129}, {"iterations": 0}, {"guide_weight": torch.nan},
     {"vote": "median"}, {"initialize": "zeros"}, {"tracking": -1}, {"seed": -1},
     {"temporal_weight": 101}],
)  # fmt: skip
def test_bad_settings(given):
    with pytest.raises(ValueError, match=f"{next(iter(given))}: expected"):
        Settings(**given)


def test_an_even_patch_warns_and_acts_as_the_odd_one():
    with pytest.warns(UserWarning, match="patch_size 6 is even and acts as 5"):
        assert Settings(patch_size=6) == Settings()
