"""`view`, and the `.html` page. Their servers listen on loopback, at any free port."""

import io
import math
import shutil
import socket
import time
from unittest.mock import Mock
from urllib.parse import urlsplit

import numpy as np
import pytest
import torch
from PIL import Image

from kernelyard.splat_raster import Cameras, Gaussians, render, save
from kernelyard.splat_raster.__main__ import main
from kernelyard.splat_raster._viewing.orbit import Orbit

viser = pytest.importorskip("viser")

from kernelyard.splat_raster._viewing import stage, viewer, watching  # noqa: E402

pytestmark = [pytest.mark.unsanitized, pytest.mark.xdist_group("browser")]

WIDTH, HEIGHT = 240, 160
UNIT = 1e-3
ORBIT = Orbit([UNIT * x for x in (9, 3, 2)], [UNIT * 5, 0, 0], [0, 0.6, 0.8], 360, 50, 1.5)
NAME = "<img src=x> **a** {1+1}.ply"
CANVAS_ALONE = "body * { visibility: hidden !important } canvas { visibility: visible !important }"
PATIENCE = 60  # seconds


@pytest.fixture
def scene(tmp_path):
    """In small units, off the origin, and with a tilted up."""
    means = UNIT * (0.7 * torch.randn(60, 3) + torch.tensor([5, 0, 0]))
    scales = UNIT * torch.tensor([0.1, 0.15, 0.6]).repeat(60, 1)
    gaussians = Gaussians(means, torch.randn(60, 4), scales, torch.rand(60), torch.rand(60, 3))
    save(tmp_path / NAME, gaussians)
    ORBIT.save((tmp_path / NAME).with_suffix(".orbit.json"))
    return gaussians


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium on the PATH, as `chromium`")
    flags = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader", "--no-proxy-server"]
    flags.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def page(browser):
    page, hosts = browser.new_page(viewport={"width": WIDTH, "height": HEIGHT}), set()
    page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
    yield page
    page.close()
    assert hosts <= {None, "127.0.0.1"}


def agreement(page, expected):
    """In dB."""
    shown = np.array(Image.open(io.BytesIO(page.screenshot())).convert("RGB")) / 255
    return -10 * math.log10(np.square(shown - expected.clamp(0, 1).numpy()).mean())


def until(condition, work=lambda: None):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        work()


def viewing(path, monkeypatch, visit, *options):
    """Runs the command, with `visit(viewer)` in place of its wait, and then stops it."""

    def wait(self):
        visit(self)
        raise KeyboardInterrupt

    monkeypatch.setattr(viewer.Viewer, "wait", wait)
    assert main(["view", str(path), "--port", "0", "--device", "cpu", *options]) == 0


def test_the_browser_shows_what_render_draws(scene, page, tmp_path, monkeypatch, capsys):
    expected = render(scene, ORBIT.camera(0, WIDTH, HEIGHT))

    def visit(self):
        def shows(image):
            until(lambda: agreement(page, image) > 33, work=lambda: self.draw(scene))

        page.goto(capsys.readouterr().out.split()[1] + "/?fixedDpr=1")
        page.add_style_tag(content=CANVAS_ALONE)
        shows(expected.colors)
        assert NAME in page.eval_on_selector_all("input", "all => all.map(box => box.value)")
        assert not page.locator("img[src=x]").count()

        self._layer.value = "alpha"
        page.mouse.move(100, 40)
        page.mouse.down()
        page.mouse.move(130, 40, steps=2)
        page.mouse.up()
        (client,) = self._server.get_clients().values()
        until(lambda: abs(client.camera.position[0]) > 2, work=page.screenshot)

        def agrees_after_the_drag():
            eye = stage.Stage.around(ORBIT).to_scene(torch.tensor(client.camera.position))
            alphas = render(scene, ORBIT._replace(eye=eye.tolist()).camera(0, WIDTH, HEIGHT)).alphas
            return agreement(page, alphas) > 33

        until(agrees_after_the_drag, work=lambda: self.draw(scene))

    viewing(tmp_path / NAME, monkeypatch, visit)


def test_training_is_shown_and_paused(page, colmap_project, tmp_path, monkeypatch, capsys):
    after_step, wait, waits = watching.Watch.after_step, viewer.Viewer.wait, []

    def visit(self, steps_done):
        if steps_done == 1:
            watches.append(self)
            page.set_viewport_size({"width": 800, "height": 300})  # with room for the panel
            page.goto(capsys.readouterr().err.split()[1] + "/?fixedDpr=1")
            until(self._viewer._server.get_clients, work=page.screenshot)
        if steps_done == 3:
            page.get_by_label("Pause").click()
            until(lambda: self._pause.value, work=page.screenshot)
        after_step(self, steps_done)

    def wait_while_paused(self):
        waits.append(dict(self._sent))
        until(
            lambda: "3 of 5" in page.eval_on_selector_all("input", "all => all.map(x => x.value)")
        )
        if len(waits) == 2:
            page.get_by_label("Pause").click()
            until(lambda: not watches[0]._pause.value, work=page.screenshot)
        wait(self)

    watches = []
    monkeypatch.setattr(watching.Watch, "after_step", visit)
    monkeypatch.setattr(viewer.Viewer, "wait", wait_while_paused)
    run = ["train", str(colmap_project), "--steps=5", "--device=cpu", "-o"]
    assert main([*run, str(tmp_path / "a.ply"), "--view", "--port=0"]) == 0
    assert [[sent.is_stale for sent in frames.values()] for frames in waits] == [[False]] * 2
    assert main([*run, str(tmp_path / "b.ply")]) == 0
    assert (tmp_path / "a.ply").read_bytes() == (tmp_path / "b.ply").read_bytes()


def test_a_page_shows_the_scene_with_no_server(scene, page, tmp_path):
    assert main(["convert", str(tmp_path / NAME), str(tmp_path / "a.html")]) == 0
    page.goto((tmp_path / "a.html").as_uri() + "?fixedDpr=1")
    page.add_style_tag(content=CANVAS_ALONE)
    expected = render(scene, ORBIT.camera(0, WIDTH, HEIGHT)).colors
    until(lambda: agreement(page, expected) > 33)


def test_frames_are_small_only_while_they_are_slow(scene, monkeypatch):
    clock, widths = [0.0], []

    def send(frame, *_, **__):
        widths.append(frame.shape[1])
        clock[0] += seconds

    pose = {"wxyz": np.array([1.0, 0, 0, 0]), "position": np.zeros(3), "fov": 1.0}
    client = Mock(camera=Mock(**pose, image_width=WIDTH, image_height=HEIGHT))
    client.scene.set_background_image = send
    server = Mock(get_clients=lambda: {0: client})
    monkeypatch.setattr(viewer, "time", Mock(monotonic=lambda: clock[0]))
    shown = viewer.Viewer(
        server, stage.Stage.around(ORBIT), name="", cameras=[], background=(0, 0, 0)
    )
    for seconds in (1, 0.02, 0.001, 0.02, 0.02):  # noqa: B007
        client.camera.position[0] += 1
        shown.draw(scene)
    assert widths == [WIDTH, WIDTH // 2, WIDTH // 2, WIDTH, WIDTH]


def test_it_listens_on_loopback_and_opens_no_relay(scene, tmp_path, monkeypatch):
    monkeypatch.setattr(viser._viser, "ViserTunnel", lambda *_: pytest.fail("it asked for a relay"))

    def visit(self):
        assert self._server.get_host() == "127.0.0.1"
        assert self._server.request_share_url() is None

    viewing(tmp_path / NAME, monkeypatch, visit)


def test_a_captures_cameras_are_shown(scene, colmap_project, tmp_path, monkeypatch):
    def visit(self):
        assert self._server.scene.get_handle_by_name("/cameras").points.shape == (9 * 8, 2, 3)

    viewing(tmp_path / NAME, monkeypatch, visit, "--capture", str(colmap_project))


def test_a_port_that_is_taken_is_named(scene, tmp_path, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["view", str(tmp_path / NAME), "--port", str(taken.getsockname()[1])]) == 1
    assert "cannot listen on 127.0.0.1: Address already in use" in capsys.readouterr().err


def test_a_cameras_pyramid_points_where_it_looks():
    camera = Cameras.look_at(ORBIT.eye, ORBIT.target, 50, 64, 48)
    edges = viewer._frustums([camera], stage.Stage.around(ORBIT))
    apex, middle = edges[0, 1], edges[:4, 0].mean(0)
    assert float(apex.norm()) == pytest.approx(stage.DISTANCE, rel=1e-4)
    assert float(torch.cosine_similarity(middle - apex, -apex, 0)) == pytest.approx(1)
