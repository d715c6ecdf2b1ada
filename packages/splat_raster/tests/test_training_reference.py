"""The trainer against the recipe that the manual gives, written again in plain float64 PyTorch.

The reference shares no code, constant or random number with the trainer. Where the trainer draws
something at random, the reference works out what was drawn, and the tests check its distribution.
"""

import itertools
import math
from dataclasses import asdict

import pytest
import torch
from scipy.spatial.transform import Rotation

from kernelyard.splat_raster import Gaussians, Recipe, Trainer, reference
from kernelyard_testing import assert_near, for_reference

RATES = {
    "means": 1.6e-4,
    "quats": 1e-3,
    "scales": 5e-3,
    "opacities": 5e-2,
    "sh": 2.5e-3,
    "sh_rest": 1.25e-4,
}


@pytest.fixture
def capture(still_life):
    return still_life._replace(train=still_life.train[::3], background=(0.2, 0.5, 0.1))


def extent_of(capture):
    eyes = torch.stack([view.camera.viewmats.double().inverse()[:3, 3] for view in capture.train])
    return 1.1 * (eyes - eyes.mean(0)).norm(dim=1).max().item()


def axes_of(values):
    """[N, 3, 3], whose columns are the Gaussians' axes, each one standard deviation long."""
    rotations = Rotation.from_quat(values["quats"].detach().roll(-1, 1).numpy()).as_matrix()
    return torch.from_numpy(rotations) * values["scales"].detach().exp()[:, None]


def with_all_harmonics(sh_rest):
    """The reference holds every degree from the start, and the unused ones are zeros."""
    return torch.nn.functional.pad(sh_rest, (0, 0, 0, 24 - sh_rest.shape[1]))


def values_of(trainer):
    values = trainer.gaussians._asdict()
    if values["sh_rest"] is None:
        values["sh_rest"] = values["sh"][:, :0]
    values["sh_rest"] = with_all_harmonics(values["sh_rest"])
    return {name: for_reference(values[name]) for name in RATES}


def random_values(opacities, sizes):
    """Gaussians in the cameras' view. `sizes` are their largest standard deviations."""
    count = len(opacities)
    shapes = torch.stack([torch.tensor([1, 0.6, 0.3]).roll(row) for row in range(count)])
    return {
        "means": 0.5 * torch.randn(count, 3),
        "quats": torch.randn(count, 4),
        "scales": (sizes[:, None] * shapes).log(),
        "opacities": opacities.logit(),
        "sh": 0.5 * torch.randn(count, 1, 3),
        "sh_rest": 0.05 * torch.randn(count, 24, 3),
    }


def between(low, high, count):
    return low + (high - low) * torch.rand(count)


def assert_standard_normal(draws):
    """Within five standard errors, for [N, 3] draws."""
    error = len(draws) ** -0.5
    assert len(draws) > 500
    assert draws.mean(0).abs().max() < 5 * error
    assert (draws.T.cov() - torch.eye(3)).abs().max() < 5 * math.sqrt(2) * error


class Comparison:
    """A `Trainer` and the reference, put at the same step with the same values and moments."""

    def __init__(self, capture, recipe, device, step, values):
        self.capture, self.recipe, self.number = capture, recipe, step
        self.extent = extent_of(capture)
        values = values | {"sh_rest": values["sh_rest"][:, : (self.degree(step - 1) + 1) ** 2 - 1]}
        # Moments of about the gradients' size make a step depend on that size, not only on signs.
        first = {name: 1e-4 * torch.randn_like(x) for name, x in values.items()}
        second = {name: 1e-8 * (0.5 + torch.rand_like(x)) for name, x in values.items()}

        self.trainer = Trainer(capture, recipe, device=device)
        self.trainer.load_state_dict(
            {
                "format": 1,
                "recipe": asdict(recipe),
                "capture": self.trainer.state_dict()["capture"],
                "steps_done": step,
                "fields": [list(part.values()) for part in (values, first, second)],
                "totals": None,
            }
        )

        for part in (values, first, second):
            part["sh_rest"] = with_all_harmonics(part["sh_rest"])
        self.values = {name: x.double() for name, x in values.items()}
        self.moments = {
            name: {"exp_avg": first[name].double(), "exp_avg_sq": second[name].double()}
            for name in RATES
        }
        self.screen_gradients = []  # of each view since the last refinement; NaN where unseen
        self.views_used = []

    def degree(self, step):
        return min(max(step, 0) // 1000, self.recipe.sh_degree)

    def means_rate(self):
        return RATES["means"] * self.extent * 0.01 ** (self.number / self.recipe.steps)

    def step(self):
        """Takes one step with both, and compares the results."""
        self.descend(self.trainer.step().item())
        actual, number = values_of(self.trainer), self.number
        mcmc, left = self.recipe.strategy == "mcmc", self.recipe.steps - number
        if number % 100 == 0 and 500 < number < (25_000 if mcmc else 15_000) and left >= 100:
            # Neither strategy changes a rotation, so that tells which row each new row came from.
            self.sources = torch.cdist(actual["quats"], self.values["quats"]).argmin(1)
            self.copies = self.sources.bincount(minlength=len(self.values["quats"]))
            (self.relocate if mcmc else self.densify)(actual)
            self.screen_gradients = []
        if mcmc:
            self.add_noise(actual)
        elif number % 3000 == 0 and 0 < number < 15_000 and left >= 1000:
            self.values["opacities"] = self.values["opacities"].sigmoid().clamp(max=0.01).logit()
            for moment in self.moments["opacities"].values():
                moment.zero_()

        for name, rate in (RATES | {"means": self.means_rate()}).items():
            torch.testing.assert_close(
                {name: actual[name]}, {name: self.values[name]}, rtol=3e-7, atol=0.005 * rate
            )
        self.values = actual  # so that float32's rounding does not add up
        self.number += 1

    def view_loss(self, view):
        camera = view.camera._replace(
            viewmats=view.camera.viewmats.double(), Ks=view.camera.Ks.double()
        )
        gaussians = Gaussians(**self.values, log_scales=True, logit_opacity=True)
        screen = reference.project(gaussians, camera, sh_degree=self.degree(self.number))
        screen.means2d.retain_grad()
        size = camera.width, camera.height
        tiles = reference.bin_tiles(screen.means2d, screen.radii, screen.depths, *size)
        background = torch.tensor(self.capture.background).double()
        image = reference.rasterize(*screen[:4], tiles, *size, background=background).colors
        target, weight = view.image.double() / 255, self.recipe.ssim_weight
        return reference.image_loss(image, target, ssim_weight=weight), screen

    def descend(self, trainers_loss):
        """A step of Adam, on the views whose mean loss is the one that the trainer returned."""
        recipe, views = self.recipe, self.capture.train
        for tensor in self.values.values():
            tensor.requires_grad_()
        losses, screens = zip(*map(self.view_loss, views), strict=True)
        batches = itertools.combinations_with_replacement(range(len(views)), recipe.batch)
        mean_losses = {batch: sum(losses[n] for n in batch) / recipe.batch for batch in batches}
        batch = min(mean_losses, key=lambda batch: abs(mean_losses[batch].item() - trainers_loss))
        self.views_used.append(batch)
        loss = mean_losses[batch]
        assert trainers_loss == pytest.approx(loss.item(), rel=2e-5)

        if recipe.strategy == "mcmc":
            loss = loss + 0.01 * self.values["opacities"].sigmoid().mean()
            loss = loss + 0.01 * self.values["scales"].exp().mean() / self.extent
        loss.backward()
        for n in batch:
            half_size = torch.tensor([views[n].camera.width, views[n].camera.height]) / 2
            own_gradient = screens[n].means2d.grad * recipe.batch / batch.count(n)
            lengths = (own_gradient * half_size).norm(dim=1)
            self.screen_gradients.append(lengths.where(screens[n].radii[:, 0] > 0, math.nan))

        for name, rate in (RATES | {"means": self.means_rate()}).items():
            tensor = self.values[name]
            adam = torch.optim.Adam([tensor], rate * math.sqrt(recipe.batch), eps=1e-15)
            adam.state[tensor] = {"step": torch.tensor(float(self.number)), **self.moments[name]}
            adam.step()
            self.values[name] = tensor.detach()

    def take_sources(self, fresh):
        """Puts the rows in the trainer's order. The `fresh` ones have no moments."""
        for name in RATES:
            self.values[name] = self.values[name][self.sources]
            for kind, moment in self.moments[name].items():
                self.moments[name][kind] = moment[self.sources]
                self.moments[name][kind][fresh] = 0

    def densify(self, actual):
        gradients = torch.stack(self.screen_gradients).nanmean(0).nan_to_num(0)
        sizes = self.values["scales"].exp().amax(1) / self.extent
        grown = gradients > self.recipe.grow_gradient
        large = sizes > 0.01
        pruned = self.values["opacities"].sigmoid() < 0.005
        if self.number > 3000:
            pruned |= torch.where(grown & large, sizes / 1.6, sizes) > 0.1
        grown &= ~pruned
        if self.recipe.max_gaussians is not None:
            room = self.recipe.max_gaussians - int((~pruned).sum())
            neediest_first = sorted(grown.nonzero()[:, 0].tolist(), key=lambda n: -gradients[n])
            grown[neediest_first[room:]] = False
        self.fates = {"cloned": grown & ~large, "split": grown & large, "pruned": pruned}
        self.fates["kept"] = ~grown & ~pruned
        assert self.copies.tolist() == (1 + grown.long() - pruned.long()).tolist()

        halves = self.fates["split"][self.sources]
        repeats = (self.sources[:, None] == self.sources).tril(-1).any(1)
        self.take_sources(fresh=halves | repeats)
        offsets = actual["means"] - self.values["means"]
        self.draws = torch.linalg.solve(axes_of(self.values), offsets)[halves]
        assert (self.draws.abs() < 6).all()
        self.values["means"][halves] = actual["means"][halves]
        self.values["scales"][halves] -= math.log(1.6)

    def relocate(self, actual):
        opacities = self.values["opacities"].sigmoid()
        assert (self.copies > 0).tolist() == (opacities > 0.005).tolist()
        limit = self.recipe.max_gaussians or 1_000_000
        assert len(actual["means"]) == min(int(1.05 * len(opacities)), limit)
        for row in (self.copies > 1).nonzero()[:, 0].tolist():
            copies, opacity = min(int(self.copies[row]), 51), opacities[row].item()
            each = 1 - (1 - opacity) ** (1 / copies)
            total = sum(
                math.comb(i - 1, k) * (-1) ** k * each ** (k + 1) / math.sqrt(k + 1)
                for i in range(1, copies + 1)
                for k in range(i)
            )
            self.values["scales"][row] += math.log(opacity / total)
            self.values["opacities"][row] = torch.tensor(max(each, 0.005)).logit()
        self.take_sources(fresh=self.copies[self.sources] > 1)

    def add_noise(self, actual):
        """Takes the trainer's noise, as far as a draw of six standard deviations can explain it."""
        gates = (100 * (0.005 - self.values["opacities"].sigmoid())).sigmoid()
        covariances = axes_of(self.values) @ axes_of(self.values).mT
        spreads = covariances * gates[:, None, None] * 5e5 * self.means_rate() / self.extent**3
        noise, most = actual["means"] - self.values["means"], 6 * spreads.norm(dim=2)
        self.draws = torch.linalg.solve(spreads, noise)
        self.values["means"] += noise.clamp(-most, most)


def opaque_scene(count=30):
    """MCMC's noise is nothing for these."""
    return random_values(between(0.4, 0.9, count), between(0.1, 0.3, count))


def mixed_scene(extent, count=120):
    """Small, large and huge; transparent and opaque; and some that not every camera sees."""
    sizes = extent * torch.tensor([0.008, 0.012, 0.03, 0.09, 0.11, 0.2]).repeat(count // 6)
    opacities = torch.tensor([0.003, 0.008, 0.1, 0.2, 0.5]).repeat(count // 5)
    values = random_values(opacities, sizes)
    values["means"][: count // 2] *= 3
    return values


@pytest.mark.parametrize("strategy", ["default", "mcmc"])
@pytest.mark.parametrize("step", [0, 1, 999, 1999, 2998, 4321, 29_998])
def test_steps(device, capture, strategy, step):
    """The means' rate decays, and each 1,000 steps bring a degree of harmonics."""
    run = Comparison(capture, Recipe(strategy=strategy), device, step, opaque_scene())
    run.step()
    run.step()


@pytest.mark.parametrize(
    "recipe",
    [
        Recipe(sh_degree=0),
        Recipe(sh_degree=4),
        Recipe(ssim_weight=0.7),
        Recipe(steps=5000),
        Recipe(batch=2),
        Recipe(batch=4, strategy="mcmc"),
    ],
)
def test_steps_of_other_recipes(device, capture, recipe):
    run = Comparison(capture, recipe, device, 4321, opaque_scene())
    run.step()
    run.step()


@pytest.mark.parametrize("batch", [1, 2])
def test_every_view_has_its_turn_before_any_repeats(device, capture, batch):
    run = Comparison(capture, Recipe(batch=batch), device, 0, opaque_scene(10))
    rounds = set()
    for _ in range(4):
        run.views_used.clear()
        for _ in capture.train:
            run.step()
        assert sorted(itertools.chain(*run.views_used)) == sorted([0, 1, 2] * batch)
        rounds.add(tuple(run.views_used))
    assert len(rounds) > 1


@pytest.mark.parametrize(
    ("step", "options"),
    [(600, {}), (3000, {}), (3100, {}), (600, {"batch": 2}), (3100, {"max_gaussians": 100})],
)
def test_cloning_splitting_and_pruning(device, capture, step, options):
    scene = mixed_scene(extent_of(capture))
    run = Comparison(capture, Recipe(**options), device, step - 2, scene)
    for _ in range(4):  # the last shows which rows have kept their moments
        run.step()
    assert all(rows.any() for rows in run.fates.values())


def test_each_refinement_goes_by_the_views_since_the_last(device, capture):
    scene = mixed_scene(extent_of(capture), 30)
    run = Comparison(capture, Recipe(), device, 598, scene)
    for _ in range(3):
        run.step()
    run.trainer.load_state_dict(run.trainer.state_dict() | {"steps_done": 700})
    run.trainer.gaussians.quats.normal_()  # the reference tells Gaussians apart by these
    run.number, run.values = 700, values_of(run.trainer)
    run.step()
    assert run.fates["split"].any()


def test_halves_are_drawn_from_the_gaussian_that_splits(device, capture):
    scene = random_values(between(0.02, 0.05, 600), between(0.05, 0.1, 600))
    run = Comparison(capture, Recipe(grow_gradient=1e-9), device, 600, scene)
    run.step()
    assert_standard_normal(run.draws)


@pytest.mark.parametrize(
    ("strategy", "step", "steps", "refined"),
    [
        *[(strategy, 500, 30_000, False) for strategy in ("default", "mcmc")],
        *[(strategy, 650, 30_000, False) for strategy in ("default", "mcmc")],
        *[(strategy, 700, 800, True) for strategy in ("default", "mcmc")],
        *[(strategy, 700, 799, False) for strategy in ("default", "mcmc")],
        ("default", 14_900, 30_000, True),
        ("default", 15_000, 30_000, False),
        ("mcmc", 24_900, 30_000, True),
        ("mcmc", 25_000, 30_000, False),
    ],
)
def test_when_scenes_are_refined(capture, strategy, step, steps, refined):
    run = Comparison(capture, Recipe(strategy=strategy, steps=steps), "cpu", step, opaque_scene())
    run.step()
    assert (len(run.trainer.gaussians.means) > 30) == refined


@pytest.mark.parametrize(
    ("step", "steps", "reset"),
    [
        (0, 30_000, False),
        (1500, 30_000, False),
        (3000, 4000, True),
        (3000, 3999, False),
        (12_000, 30_000, True),
        (15_000, 30_000, False),
    ],
)
def test_when_opacities_are_reset(device, capture, step, steps, reset):
    recipe = Recipe(steps=steps, grow_gradient=1)  # nothing splits, so there are moments to clear
    run = Comparison(capture, recipe, device, step, opaque_scene())
    run.step()
    assert (run.trainer.gaussians.opacities.sigmoid().max() < 0.0101) == reset
    run.step()


@pytest.mark.parametrize("max_gaussians", [None, 122])
def test_mcmc_moves_the_dead_onto_the_living_and_grows(device, capture, max_gaussians):
    scene = mixed_scene(extent_of(capture))
    recipe = Recipe(strategy="mcmc", max_gaussians=max_gaussians)
    run = Comparison(capture, recipe, device, 600, scene)
    run.step()
    assert {0, 1, 2, 3} <= set(run.copies.tolist())
    run.step()


@pytest.mark.parametrize("opacity", [0.05, 0.95])
def test_mcmc_with_one_survivor(device, capture, opacity):
    """Its copies are counted as 51 at most, and are no fainter than 0.005."""
    opacities = torch.tensor([opacity] + [0.001] * 79)
    scene = random_values(opacities, between(0.1, 0.3, 80))
    run = Comparison(capture, Recipe(strategy="mcmc"), device, 600, scene)
    run.step()
    assert run.copies[0] == 84


def test_mcmc_copies_in_proportion_to_opacity(device, capture):
    opacities = torch.tensor([0.2] * 50 + [0.8] * 50 + [0.001] * 900)
    scene = random_values(opacities, between(0.02, 0.05, 1000))
    run = Comparison(capture, Recipe(strategy="mcmc"), device, 600, scene)
    run.step()
    assert (run.copies[:50] - 1).sum() / 950 == pytest.approx(0.2, abs=0.05)


@pytest.mark.parametrize("step", [1, 15_001])
def test_mcmc_adds_fresh_noise_to_the_faint(device, capture, step):
    scene = random_values(between(0.001, 0.04, 1000), between(0.03, 0.06, 1000))
    run, draws = Comparison(capture, Recipe(strategy="mcmc"), device, step, scene), []
    for _ in range(2):
        run.step()
        draws.append(run.draws)
    assert_standard_normal(torch.cat(draws))
    assert_standard_normal((draws[0] - draws[1]) / math.sqrt(2))


@pytest.mark.parametrize(
    ("strategy", "opacity", "scale"), [("default", 0.1, 1), ("mcmc", 0.5, 0.1)]
)
def test_it_starts_from_the_points(device, capture, strategy, opacity, scale):
    values = values_of(Trainer(capture, Recipe(strategy=strategy), device=device))
    points = capture.points.double()
    nearest = torch.cdist(points, points).sort(1).values[:, 1:4]
    assert_near(values["means"], points)
    assert_near(values["scales"].exp().T, scale * nearest.square().mean(1).sqrt().expand(3, -1))
    assert_near(values["opacities"].sigmoid(), torch.full([len(points)], opacity))
    assert_near(0.5 + values["sh"][:, 0] / math.sqrt(4 * math.pi), capture.colors)
    assert not values["sh_rest"].any()
    assert 0 <= values["quats"].min() < 0.05
    assert 0.95 < values["quats"].max() < 1


def test_it_starts_within_max_gaussians(capture):
    means = Trainer(capture, Recipe(max_gaussians=50), device="cpu").gaussians.means
    distances, rows = (means[:, None] - capture.points).norm(dim=2).min(1)
    assert not distances.any()
    assert len(rows.unique()) == len(rows) == 50
    assert rows.max() > 100  # a sample of all the points, not the first of them
