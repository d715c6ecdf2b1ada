"""Captures in any frame, and with any points, train as tidy ones do."""

import pytest
import torch

from kernelyard.splat_raster import (
    Cameras,
    Capture,
    Gaussians,
    Recipe,
    Trainer,
    View,
    evaluate,
    render,
    train,
)
from kernelyard_testing import assert_near

UTM = (5e5, 4.5e6, 100.0)


def in_another_frame(capture, *, scale=1.0, offset=(0, 0, 0)):
    offset = torch.tensor(offset, dtype=torch.float64)

    def moved(view):
        viewmat = view.camera.viewmats.double()
        viewmat[:3, 3] = scale * viewmat[:3, 3] - viewmat[:3, :3] @ offset
        return view._replace(camera=view.camera._replace(viewmats=viewmat))

    points = scale * capture.points.double() + offset
    return Capture(
        [*map(moved, capture.train)], [*map(moved, capture.test)], points, capture.colors
    )


def trained(capture, device="cpu", **fields):
    return train(capture, Recipe(**{"steps": 20} | fields), device=device)


@pytest.mark.parametrize("strategy", ["default", "mcmc", "budgeted"])
def test_the_unit_makes_no_difference(device, still_life, strategy):
    def travel(scale):
        capture = in_another_frame(still_life, scale=scale)
        trainer = Trainer(capture, Recipe(steps=20, strategy=strategy), device=device)
        trainer.gaussians.opacities[::2] = -6  # only faint Gaussians get MCMC's noise
        first = trainer.gaussians.means.clone()
        for _ in range(5):
            trainer.step()
        return (trainer.gaussians.means - first) / scale

    usual = travel(1)
    for scale in (2**-12, 2**12):
        assert_near(travel(scale), usual, 0.02)


def test_a_scene_stays_in_the_captures_frame_while_float32_holds_it(device, still_life):
    usual = trained(still_life, device)
    scene = trained(in_another_frame(still_life, offset=(3000, 0, 0)), device)
    assert scene.origin == (0, 0, 0)
    errors = scene.means.cpu().double() - torch.tensor([3000, 0, 0]) - usual.means.cpu()
    assert errors.abs().quantile(0.95) < 1.3e-4  # half of float32's step there


@pytest.mark.parametrize("as_origin", [False, True])
def test_a_georeferenced_scene_gets_an_origin(device, still_life, as_origin):
    capture = in_another_frame(still_life, offset=UTM)
    if as_origin:
        train_views, test_views = (
            [v._replace(origin=UTM) for v in part] for part in still_life[:2]
        )
        capture = still_life._replace(train=train_views, test=test_views)
    usual, scene = trained(still_life, device), trained(capture, device)
    offset = torch.tensor(scene.origin, dtype=torch.float64) - torch.tensor(UTM)
    assert_near(scene.means.cpu() + offset, usual.means, 1e-3)
    psnr = evaluate(usual, still_life.test).psnr
    assert evaluate(scene, capture.test).psnr == pytest.approx(psnr, abs=0.02)


def with_view_moved(capture, distance):
    view = capture.train[0]
    viewmat = view.camera.viewmats.clone()
    viewmat[2, 3] += distance
    far = View("far.png", view.image, view.camera._replace(viewmats=viewmat))
    return capture._replace(train=[*capture.train[:3], far, *capture.train[3:]])


def test_a_stray_camera_is_left_out(still_life):
    with pytest.warns(UserWarning, match="far from the rest of the scene: far.png"):
        scene = trained(with_view_moved(still_life, 5000))
    assert torch.equal(scene.means, trained(still_life).means)


def frame_of(capture):
    return Trainer(capture, device="cpu").state_dict()["frame"]


def test_a_distant_camera_is_trained_on_but_does_not_set_the_extent(still_life):
    assert frame_of(with_view_moved(still_life, 40)) == frame_of(still_life)


def test_cameras_in_one_place_take_their_length_from_the_points(still_life):
    eye, image = torch.tensor([1.1, -2.3, -7.7]), still_life.train[0].image
    cameras = [Cameras.look_at(eye, [x, 0, 0], 60, 64, 48) for x in (-1, -0.3, 0.3, 1, 2)]
    frame = frame_of(still_life._replace(train=[View("a", image, c) for c in cameras]))
    distance = (still_life.points - eye).norm(dim=1).median().item()
    assert (frame["extent"], frame["strays"]) == (pytest.approx(distance / 4), ())


def test_a_run_resumes_in_the_frame_that_it_began_in(still_life):
    capture = in_another_frame(still_life, offset=UTM)
    trainer, other = (Trainer(capture, device="cpu") for _ in range(2))
    state = trainer.state_dict()
    x, y, z = state["frame"]["origin"]
    state["frame"]["origin"] = x + 2, y, z
    state["parameters"]["means"]["values"] = trainer.gaussians.means - torch.tensor([2, 0, 0])
    other.load_state_dict(state)
    assert_near(other.step(), trainer.step(), 1e-4)
    assert_near(other.gaussians.means, trainer.gaussians.means, 1e-3)


def first_scene(capture, device="cpu"):
    return Trainer(capture, device=device).gaussians


def test_black_points_take_the_photographs_colours(device, still_life):
    colour = torch.tensor([51, 102, 204], dtype=torch.uint8)
    views = [view._replace(image=colour.expand(48, 64, 3)) for view in still_life.train]
    views[0] = still_life.train[0]  # which the others outvote
    points = still_life.points / 3
    points[0, 1] = -50  # no camera sees it
    scene = first_scene(Capture(views, points=points, colors=0 * points), device)
    expected = torch.cat([torch.full([1, 3], 0.5), (colour / 255).expand(199, 3)])
    assert_near(0.5 + 0.28209479 * scene.sh[:, 0], expected)


def test_a_heap_of_points_counts_as_one(still_life):
    heaped = still_life._replace(
        points=still_life.points.repeat(4, 1), colors=still_life.colors.repeat(4, 1)
    )
    assert torch.equal(first_scene(heaped).scales, first_scene(still_life).scales)
    all_in_one = still_life._replace(points=0 * still_life.points)
    assert torch.equal(first_scene(all_in_one).means, first_scene(Capture(still_life.train)).means)


def speckled_ball(with_alpha):
    """Of radius 1. Without alpha, it fills the pictures."""
    means = torch.nn.functional.normalize(torch.randn(600, 3), dim=1)
    ball = Gaussians(
        means, torch.randn(600, 4), torch.full([600, 3], 0.07), colors=torch.rand(600, 3)
    )
    views = []
    for angle in torch.linspace(0, 6 if with_alpha else 1, 8):
        eye = torch.stack([4 * angle.sin(), (5 * angle).sin() / 2, 4 * angle.cos()])
        camera = Cameras.look_at(eye, [0, 0, 0], 50 if with_alpha else 130, 48, 48)
        colors, alphas, *_ = render(ball, camera)
        alpha = (255 * alphas[..., 0]).byte() if with_alpha else None
        image = (255 * colors).byte() * (not with_alpha)  # a black ball has only its outline
        views.append(View("a", image, camera, alpha=alpha))
    return Capture(views)


@pytest.mark.parametrize(("with_alpha", "least_share"), [(True, 0.9), (False, 0.5)])
def test_without_points_it_starts_on_the_subject(device, with_alpha, least_share):
    radii = first_scene(speckled_ball(with_alpha), device).means.norm(dim=1)
    assert len(radii) > 400
    assert (radii < 1.4).float().mean() > least_share


def test_a_capture_that_shows_nothing_is_refused(still_life):
    blank = still_life.train[0]._replace(alpha=torch.zeros(48, 64, dtype=torch.uint8))
    with pytest.raises(ValueError, match="no points, and its pictures are masked or transparent"):
        Trainer(Capture([blank]))


def test_cameras_that_face_away_get_a_message(still_life):
    flip = torch.tensor([[1], [-1], [-1], [1]])  # OpenGL's axes for OpenCV's
    views = [
        view._replace(camera=view.camera._replace(viewmats=flip * view.camera.viewmats))
        for view in still_life.train
    ]
    with pytest.warns(UserWarning, match="its cameras face away from its points"):
        Trainer(still_life._replace(train=views))


def test_a_run_starts_from_a_scene(device, still_life):
    scene = trained(still_life, steps=40, strategy="budgeted")
    moved = scene._replace(means=scene.means - 5).marked(origin=(5, 5, 5))
    before = moved.means.clone()
    trainer = Trainer(still_life, Recipe(strategy="mcmc", sh_degree=2), start=moved, device=device)
    assert_near(trainer.gaussians.means, scene.means)
    assert torch.equal(trainer.gaussians.opacities.cpu(), scene.opacities)
    assert torch.equal(trainer.gaussians.sh_rest.cpu(), scene.sh_rest[:, :8])
    trainer.step()
    assert trainer.gaussians.sh_rest.shape[1] == 8
    assert torch.equal(moved.means, before)

    other = Trainer(still_life, trainer.recipe, start=scene._replace(means=2 * scene.means))
    with pytest.raises(ValueError, match="did not begin from the scene"):
        other.load_state_dict(trainer.state_dict())
    with pytest.raises(ValueError, match="start: it has 200 Gaussians, and max_gaussians is 50"):
        Trainer(still_life, Recipe(max_gaussians=50), start=scene)
    with pytest.raises(TypeError, match="start: expected Gaussians, got str"):
        Trainer(still_life, start="scene.ply")
