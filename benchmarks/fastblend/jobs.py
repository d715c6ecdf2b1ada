"""The matcher and whole videos beside FastBlend: speed, quality and memory."""

import argparse
import io
import statistics
import tempfile
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kernelyard.fastblend import (
    Settings,
    deflicker,
    interpolate,
    iter_deflicker,
    match,
    patch_error,
)
from kernelyard.fastblend.__main__ import main as command

from ..harness import (
    Row,
    Run,
    Table,
    default_device,
    faster_record,
    find_record,
    measure,
    recorded_scores,
    timed,
)
from . import footage, memory, peers
from .workloads import Video, clip, flickering, in_full_hd, scores, stylised, write_pictures

CLIPS = ("cockatoo", "bunny")
SEEDS = (0, 1, 2)
DEVICE = default_device()
_VERSUS: Row = ["peer ms", "recorded ms", "ratio"]


def _versus(ours: float, theirs: float | None, workload: str, operation: str) -> Row:
    """Our time, and then the cells of `_VERSUS`. The ratio uses a record that is faster."""
    record = faster_record(find_record("fastblend", workload, operation), theirs, DEVICE)
    times = [f"{ms:.0f}" if ms else "-" for ms in (theirs, record.ms if record else None)]
    fastest = record.ms if record else theirs
    return [f"{ours:.2f}", *times, f"{fastest / ours:.0f}x" if fastest else "-"]


def _match_inputs(name: str) -> list[Tensor]:
    if name == "1080p":
        frames = in_full_hd(clip("cockatoo", DEVICE)["guide"][[0, 3, 1, 5]].to(DEVICE))
        return [frames[:2], frames[2:], flickering(stylised(frames[:2]))]
    parts, sources = clip(name, DEVICE), slice(0, 24, 3)
    pictures = parts["guide"][sources], parts["guide"][1::4], parts["smooth"][sources]
    return [x.to(DEVICE).contiguous() for x in pictures]


def _match_rows(name: str) -> Iterator[Row]:
    pictures, theirs, their_error = _match_inputs(name), None, "-"

    def error(fields: list[Tensor]) -> str:
        errors = [patch_error(pictures[0], x.to(DEVICE), pictures[1], patch_size=5) for x in fields]
        return f"{torch.stack(errors).mean() / 75:.2f}"

    if peers.runs_on(DEVICE):
        module = peers.upstream("patch_match")
        matcher = module.PyramidPatchMatcher(*pictures[0].shape[1:], **peers.CONFIG)
        run = partial(matcher.estimate_nnf, *(module.cp.asarray(x.float()) for x in pictures))
        runs = [timed(run) for _ in range(1 + len(SEEDS))][1:]
        theirs = 1e3 * statistics.median(seconds for _, seconds in runs)
        their_error = error([torch.from_numpy(nnf) for (nnf, _), _ in runs])
    for label, settings in [("default", Settings()), ("FastBlend's", Settings.fastblend())]:
        runs_of_seeds = [
            partial(match, *pictures, settings=replace(settings, seed=n)) for n in SEEDS
        ]
        ours = measure(runs_of_seeds[0], DEVICE, 1).call_ms
        own_error = error([run().nnf for run in runs_of_seeds])
        yield [name, label, *_versus(ours, theirs, name, "matcher"), own_error, their_error]


def matcher_table() -> Iterator[Row]:
    yield ["pairs", "settings", "ms", *_VERSUS, "patch error", "peer patch error"]
    for name in (*CLIPS, "1080p"):
        yield from _match_rows(name)


def _ours(mode: Any, guide: Tensor, style: Tensor, seed: int) -> Tensor:
    settings = Settings(seed=seed)
    if keys := peers.KEYS.get(mode):
        return interpolate(guide.numpy(), {n: style[n].numpy() for n in keys}, settings=settings)
    return deflicker(
        guide.numpy(), style.numpy(), mode=mode, window=peers.WINDOW, settings=settings
    )


def _mode_row(name: str, kind: str, mode: str, peer_seeds: int) -> Row:
    parts = clip(name, DEVICE)
    guide, style, truth = parts["guide"], parts[kind], parts["truth"]

    def measured(run: Callable[[int], Tensor], seeds: int) -> tuple[float, list[float]]:
        """Milliseconds a frame, and the scores' means."""
        runs = [timed(partial(run, seed)) for seed in range(seeds)]
        each = zip(*(scores(result.to(DEVICE), truth) for result, _ in runs), strict=True)
        milliseconds = 1e3 * statistics.median(seconds for _, seconds in runs) / len(guide)
        return milliseconds, [*map(statistics.mean, each)]

    def run_peer(seed: int) -> Tensor:
        peers.seed_peer(seed)
        return peers.in_memory(mode, guide, style)

    ours, own_scores = measured(partial(_ours, mode, guide, style), len(SEEDS))
    theirs, their_scores = None, recorded_scores("fastblend", f"{name} {kind}", mode)
    if peer_seeds and peers.runs_on(DEVICE):
        theirs, their_scores = measured(run_peer, peer_seeds)
    row: Row = [name, "-" if kind == "truth" else kind, mode, *_versus(ours, theirs, name, mode)]
    for psnr, flick, sharp in own_scores, their_scores:
        row += [f"{psnr:.2f}", f"{flick:.2f}", f"{sharp:.3f}"]
    return row


def modes_table(peer_seeds: int) -> Iterator[Row]:
    scored = ["psnr", "flick", "sharp", "peer psnr", "peer flick", "peer sharp"]
    yield ["clip", "flicker", "mode", "ms a frame", *_VERSUS, *scored]
    for name in CLIPS:
        for mode in peers.MODES:
            for kind in ["truth"] if mode in peers.KEYS else ["smooth", "per-pixel"]:
                yield _mode_row(name, kind, mode, peer_seeds)


def files_table() -> Iterator[Row]:
    """FastBlend's keyframes must come as pictures, so there both sides read a folder."""
    yield ["mode", "ms a frame", *_VERSUS]
    video, parts = Video("cockatoo_512"), clip("cockatoo", DEVICE)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        video.write_restyled(folder / "style.mp4", parts["smooth"])
        write_pictures(folder / "guide", parts["guide"], range(len(parts["guide"])))
        for mode in peers.MODES:
            inputs = [video.path, folder / "style.mp4"]
            arguments = ["deflicker", "--mode", mode, "--window", str(peers.WINDOW)]
            if keys := peers.KEYS.get(mode):
                inputs, arguments = [folder / "guide", folder / mode], ["interpolate"]
                write_pictures(folder / mode, parts["truth"], keys)
            arguments += [*map(str, inputs), "-o", str(folder / "out.mp4"), "--quiet"]
            with redirect_stdout(io.StringIO()):  # where the keys are listed
                runs = [timed(partial(command, arguments)) for _ in SEEDS]
            if any(status for status, _ in runs):
                raise SystemExit(f"the command failed in mode {mode}")
            theirs = None
            if peers.runs_on(DEVICE):
                theirs = timed(partial(peers.front_end, mode, inputs, folder / f"by {mode}"))[1]
            scale = 1e3 / len(parts["guide"])
            ours = statistics.median(seconds for _, seconds in runs)
            yield [
                mode,
                *_versus(scale * ours, theirs and scale * theirs, "cockatoo files", mode),
            ]


def encoder_table() -> Iterator[Row]:
    """If the GPU waited for the encoder, files would take far longer than frames in memory."""
    yield ["720p, 280 frames, fast", "ms a frame"]
    video = Video("cockatoo_720p_full")
    path, frames = video.path, list(video)
    with tempfile.TemporaryDirectory() as folder:
        runs: dict[str, Run] = {"in memory": lambda: sum(1 for _ in iter_deflicker(frames, frames))}
        for label, name in [("video to video", "out.mp4"), ("video to PNGs", "out")]:
            runs[label] = partial(
                command, ["deflicker", str(path), str(path), "-o", f"{folder}/{name}", "--quiet"]
            )
        deflicker(frames[:2], frames[:2])  # the GPU's start-up is not to count
        for label, run in runs.items():
            yield [label, f"{1e3 * timed(run)[1] / len(frames):.1f}"]


def cpu_table() -> Iterator[Row]:
    """Frame 16's true style, carried to frame 12. The float path is plain scalar loops."""
    yield ["clip", "one thread", "s", "psnr"]
    torch.set_num_threads(1)
    for name in CLIPS:
        guide, truth = (clip(name, DEVICE)[part] for part in ("guide", "truth"))
        for label, settings, dtype in [
            ("default", Settings(), torch.uint8),
            ("FastBlend's settings", Settings.fastblend(), torch.uint8),
            ("the same in floats", Settings.fastblend(), torch.float32),
        ]:
            pictures = (x.to(dtype) for x in (guide[[16]], guide[[12]], truth[[16]]))
            run = partial(match, *pictures, settings=settings)
            seconds = measure(run, torch.device("cpu"), 1).call_ms / 1e3
            yield [name, label, f"{seconds:.2f}", f"{scores(run().style, truth[[12]]).psnr:.1f}"]


def tables(options: argparse.Namespace) -> dict[str, Table]:
    peer_seeds = len(SEEDS) if options.peer_seeds is None else options.peer_seeds
    return {
        "matcher": matcher_table,
        "modes": partial(modes_table, peer_seeds),
        "files": files_table,
        "encoder": encoder_table,
        "paint": footage.paint_table,
        "depths": footage.depths_table,
        "delivery": footage.delivery_table,
        "cpu": cpu_table,
        "memory": memory.memory_table,
    }
