"""All four: attention colours Gaussians, an adder network scores them, and a flight is steadied."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from kernelyard.addernet import Adder2d
from kernelyard.fastblend import deflicker
from kernelyard.pointops_rpe import PairPlan, WindowAttention
from kernelyard.splat_raster import Cameras, Gaussians, image_loss, render

from . import stereo
from .fastblend import flickering, stylised
from .pictures import Panels, psnr

NOISE = 0.2  # the standard deviation that is added to colours
ITERATIONS = 120
WIDTH = 16  # of the attention's features
HEADS = 1
WINDOW_POINTS = 4  # a window is about so many points across
BINS = 4  # of relative position, across a window
CRITIC_SHARE = 0.01  # how much of the critic's gradient reaches the picture
FRAMES = 13
SWING = 0.2  # of the flight, in radians to each side


class Scene(NamedTuple):
    points: Tensor
    colours: Tensor
    photograph: Tensor
    camera: Cameras
    spacing: float  # between neighbouring points, in metres, a metre from the camera


def load_scene(device: torch.device, shrink: int = 2) -> Scene:
    """A point for each pixel of the photograph, once that is scaled down."""
    pair = stereo.load(device)
    photograph = nn.functional.avg_pool2d(pair.left.movedim(2, 0), shrink).movedim(0, 2)
    height, width, _ = photograph.shape
    intrinsics = stereo.intrinsics()
    intrinsics[:2] /= shrink
    camera = Cameras(torch.eye(4), intrinsics, width, height).to(device)
    points, colours = pair.cloud(shrink)
    return Scene(points, colours, photograph, camera, spacing=shrink / stereo.FOCAL)


class Pipeline(nn.Module):
    """Cleans a cloud's colours with attention, draws it, and has a critic judge the picture."""

    def __init__(self, scene: Scene) -> None:
        super().__init__()
        self.points = scene.points
        depths = scene.points[:, 2:]
        side = WINDOW_POINTS * scene.spacing * float(depths.median())
        ends = torch.tensor([len(depths)])
        self.plans = [
            PairPlan.from_windows(self.points, ends, side, side / BINS, shifted=shifted)
            for shifted in (False, True)
        ]
        self.embed = nn.Linear(3, WIDTH)
        self.paint = nn.Linear(WIDTH, 3)
        self.attention = nn.ModuleList(
            WindowAttention(WIDTH, side, HEADS, side / BINS) for _ in self.plans
        )
        self.log_scales = nn.Parameter((0.6 * scene.spacing * depths).log().repeat(1, 3))
        self.logits = nn.Parameter(torch.full([len(depths)], 2.0))
        self.critic = nn.Sequential(
            Adder2d(3, 8, 4, stride=4, bias=False),
            nn.BatchNorm2d(8),
            nn.ReLU(),
            Adder2d(8, 16, 3, stride=2, bias=False),
            nn.BatchNorm2d(16),
            nn.ReLU(),
            nn.Conv2d(16, 1, 1, bias=False),  # a bias would cancel out of the score
        )

    def colours(self, noisy: Tensor) -> Tensor:
        features = self.embed(noisy - 0.5)
        for attend, plan in zip(self.attention, self.plans, strict=True):
            features = features + attend(features, plan)
        return 0.5 + self.paint(features)

    def draw(self, colours: Tensor, cameras: Cameras) -> Tensor:
        unrotated = nn.functional.pad(torch.ones_like(self.logits)[:, None], (0, 3))  # (1, 0, 0, 0)
        gaussians = Gaussians(
            self.points,
            unrotated,
            self.log_scales,
            self.logits,
            colours,
            log_scales=True,
            logit_opacity=True,
        )
        return render(gaussians, cameras).colors

    def forward(self, noisy: Tensor, scene: Scene) -> tuple[Tensor, Tensor]:
        """The picture, and how well the critic tells its patches from the photograph's."""
        picture = self.draw(self.colours(noisy), scene.camera)
        # With its gradient reversed, one backward pass trains both the critic and its opponent.
        shown = picture.detach() - CRITIC_SHARE * (picture - picture.detach())
        drawn, real = self.critic(torch.stack([shown, scene.photograph]).movedim(3, 1))
        return picture, nn.functional.softplus(drawn - real).mean()


@torch.no_grad()
def flight(model: Pipeline, noisy: Tensor, camera: Cameras, frames: int = FRAMES) -> Tensor:
    """The frames of a camera that swings past the scene."""
    angles = torch.linspace(-SWING, SWING, frames).tolist()
    viewmats = torch.stack([stereo.turned(angle) for angle in angles]).to(noisy.device)
    cameras = camera._replace(viewmats=viewmats, Ks=camera.Ks.expand(frames, 3, 3))
    return model.draw(model.colours(noisy), cameras).clamp(0, 1)


def steadied(guide: Tensor, style: Tensor) -> Tensor:
    return deflicker(guide, style, window=3, cuts=[], device=guide.device) / 255


def run(device: torch.device) -> Panels:
    scene = load_scene(device)
    model = Pipeline(scene).to(device)

    def noisy() -> Tensor:
        return scene.colours + NOISE * torch.randn_like(scene.colours)

    unseen = noisy()
    with torch.no_grad():
        raw = model.draw(unseen, scene.camera)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.03, total_steps=ITERATIONS)
    for _ in range(ITERATIONS):
        picture, score = model(noisy(), scene)
        optimizer.zero_grad()
        torch.autograd.backward(image_loss(picture, scene.photograph) + score)
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        picture, _ = model(unseen, scene)
    before, after = (psnr(x, scene.photograph) for x in (raw, picture))
    print(f"  PSNR of the picture: {before:.1f} -> {after:.1f} dB in {ITERATIONS} steps")

    guide = flight(model, unseen, scene.camera)
    truth = stylised(guide)
    style = flickering(truth)
    steady = steadied(guide, style)
    print(f"  PSNR of the flight: {psnr(style, truth):.1f} -> {psnr(steady, truth):.1f} dB")
    return {
        f"{len(unseen):,} Gaussians with noisy colours": raw,
        "Coloured by attention, and scored by an adder network": picture,
        "A stylised flight, which flickers": style[-4],
        "The same, steadied": steady[-4],
    }
