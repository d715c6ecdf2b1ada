"""The matcher and whole videos beside FastBlend: speed, quality and memory."""

import argparse
import resource
import statistics
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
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
from kernelyard.fastblend._media.clips import open_clip
from kernelyard.fastblend._media.writing import writing

from . import fastblend_peer as peer
from . import harness
from .fastblend_clips import clip, flickering, scores, stylised
from .harness import Row, Unavailable, print_tables, shared_file, timed

CLIPS, SEEDS = ("cockatoo", "bunny"), (0, 1, 2)
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
# On an H200. The matcher's is in ms, with its inputs on the GPU. A mode's is in seconds a frame,
# less the 0.12 at most that went on PNGs.
RECORDED_MATCH = {"cockatoo": 275, "bunny": 255, "1080p": 415}
RECORDED_MODES = {
    "cockatoo": dict(zip(peer.MODES, (0.391, 0.507, 0.757, 0.123, 0.129), strict=True)),
    "bunny": dict(zip(peer.MODES, (0.371, 0.483, 0.857, 0.121, 0.124), strict=True)),
}
# The same on cockatoo with the PNGs. Its front end also decodes and encodes, so it takes longer.
RECORDED_FILES = dict(zip(peer.MODES, (0.511, 0.627, 0.877, 0.232, 0.234), strict=True))


def _peer_runs() -> bool:
    try:
        return DEVICE.type == "cuda" and bool(peer.upstream("patch_match"))
    except Unavailable:
        return False


def _versus(ours: float, theirs: float | None, recorded: float | None = None) -> Row:
    """The ratio uses the faster of the peer's two times."""
    shown = f"{theirs:.0f}" if theirs else "-"
    if record := harness.faster_record(recorded, theirs, DEVICE):
        theirs, shown = record, f"{shown} ({record:.0f})"
    return [f"{ours:.2f}", shown, f"{theirs / ours:.0f}x" if theirs else "-"]


def _enlarged(frames: Tensor) -> Tensor:
    planes = torch.nn.functional.interpolate(
        frames.movedim(3, 1).float(), (1080, 1920), mode="bilinear"
    )
    return planes.movedim(1, 3).round().byte().contiguous()


def _match_inputs(name: str) -> list[Tensor]:
    if name == "1080p":
        frames = _enlarged(clip("cockatoo", DEVICE)["guide"][[0, 3, 1, 5]].to(DEVICE))
        return [frames[:2], frames[2:], flickering(stylised(frames[:2]))]
    parts, sources = clip(name, DEVICE), slice(0, 24, 3)
    pictures = parts["guide"][sources], parts["guide"][1::4], parts["smooth"][sources]
    return [x.to(DEVICE).contiguous() for x in pictures]


def _match_rows(name: str) -> Iterator[Row]:
    pictures, theirs, their_error = _match_inputs(name), None, "-"

    def error(fields: list[Tensor]) -> str:
        errors = [patch_error(pictures[0], x.to(DEVICE), pictures[1], patch_size=5) for x in fields]
        return f"{torch.stack(errors).mean() / 75:.2f}"

    if _peer_runs():
        module = peer.upstream("patch_match")
        matcher = module.PyramidPatchMatcher(*pictures[0].shape[1:], **peer.CONFIG)
        run = partial(matcher.estimate_nnf, *(module.cp.asarray(x.float()) for x in pictures))
        runs = [timed(run) for _ in range(1 + len(SEEDS))][1:]
        theirs = 1e3 * statistics.median(seconds for _, seconds in runs)
        their_error = error([torch.from_numpy(nnf) for (nnf, _), _ in runs])
    for label, settings in [("default", Settings()), ("FastBlend's", Settings.fastblend())]:
        runs_of_seeds = [
            partial(match, *pictures, settings=replace(settings, seed=n)) for n in SEEDS
        ]
        ours = harness.measure(runs_of_seeds[0], DEVICE, 1).call_ms
        own_error = error([run().nnf for run in runs_of_seeds])
        yield [name, label, *_versus(ours, theirs, RECORDED_MATCH[name]), own_error, their_error]


def matcher_table() -> Iterator[Row]:
    yield ["pairs", "settings", "ms", "peer ms", "ratio", "patch error", "peer's"]
    yield from chain.from_iterable(map(_match_rows, RECORDED_MATCH))


def _ours(mode: Any, guide: Tensor, style: Tensor, seed: int) -> Tensor:
    settings = Settings(seed=seed)
    if keys := peer.KEYS.get(mode):
        return interpolate(guide.numpy(), {n: style[n].numpy() for n in keys}, settings=settings)
    return deflicker(guide.numpy(), style.numpy(), mode=mode, window=peer.WINDOW, settings=settings)


def _mode_row(name: str, kind: str, mode: str, peer_seeds: int) -> Row:
    parts = clip(name, DEVICE)
    guide, style, truth = parts["guide"], parts[kind], parts["truth"]

    def measured(run: Callable[[int], Tensor], seeds: range) -> tuple[float | None, str]:
        """Milliseconds a frame, and the scores' means."""
        runs = [timed(partial(run, seed)) for seed in seeds]
        if not runs:
            return None, "-"
        each = zip(*(scores(result.to(DEVICE), truth) for result, _ in runs), strict=True)
        psnr, flick, sharp = map(statistics.mean, each)
        milliseconds = 1e3 * statistics.median(seconds for _, seconds in runs) / len(guide)
        return milliseconds, f"{psnr:.2f} / {flick:.2f} / {sharp:.3f}"

    def run_peer(seed: int) -> Tensor:
        peer.seed_peer(seed)
        return peer.in_memory(mode, guide, style)

    ours, own_scores = measured(partial(_ours, mode, guide, style), range(len(SEEDS)))
    theirs, their_scores = measured(run_peer, range(peer_seeds * _peer_runs()))
    times = _versus(ours or 0, theirs, 1e3 * RECORDED_MODES[name][mode])
    return [name, "-" if kind == "truth" else kind, mode, *times, own_scores, their_scores]


def modes_table(peer_seeds: int) -> Iterator[Row]:
    yield [
        "clip",
        "flicker",
        "mode",
        "ms a frame",
        "peer's",
        "ratio",
        "psnr / flick / sharp",
        "peer's",
    ]
    for name in CLIPS:
        for mode in peer.MODES:
            for kind in ["truth"] if mode in peer.KEYS else ["smooth", "per-pixel"]:
                yield _mode_row(name, kind, mode, peer_seeds)


def files_table() -> Iterator[Row]:
    """FastBlend's keyframes must come as pictures, so there both sides read a folder."""
    yield ["mode", "ms a frame", "peer's", "ratio"]
    video, parts = (
        open_clip(shared_file("data/fastblend/cockatoo_512.mp4")),
        clip("cockatoo", DEVICE),
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for target, part in [
            ("style.mp4", "smooth"),
            ("guide", "guide"),
            *((n, "truth") for n in peer.KEYS),
        ]:
            with writing(folder / target, video, rate=video.rate, quality=10) as write:
                for frame in parts[part]:
                    write(frame)
        for mode in peer.MODES:
            inputs = [video.path, folder / "style.mp4"]
            arguments = ["deflicker", "--mode", mode, "--window", str(peer.WINDOW)]
            if keys := peer.KEYS.get(mode):
                inputs, arguments = [folder / "guide", folder / mode], ["interpolate"]
                for file in inputs[1].iterdir():
                    if int(file.stem) not in keys:
                        file.unlink()
            arguments += [*map(str, inputs), "-o", str(folder / "out.mp4"), "--quiet"]
            runs = [timed(partial(command, arguments)) for _ in SEEDS]
            if any(status for status, _ in runs):
                raise SystemExit(f"the command failed in mode {mode}")
            theirs = None
            if _peer_runs():
                theirs = timed(partial(peer.front_end, mode, inputs, folder / f"by {mode}"))[1]
            scale = 1e3 / len(parts["guide"])
            ours = statistics.median(seconds for _, seconds in runs)
            yield [
                mode,
                *_versus(scale * ours, theirs and scale * theirs, 1e3 * RECORDED_FILES[mode]),
            ]


def encoder_table() -> Iterator[Row]:
    """If the GPU waited for the encoder, files would take far longer than frames in memory."""
    yield ["720p, 280 frames, fast", "ms a frame"]
    path = shared_file("data/fastblend/cockatoo_720p_full.mp4")
    frames = list(open_clip(path))
    with tempfile.TemporaryDirectory() as folder:
        runs: dict[str, harness.Run] = {
            "in memory": lambda: sum(1 for _ in iter_deflicker(frames, frames))
        }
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
            seconds = harness.measure(run, torch.device("cpu"), 1).call_ms / 1e3
            yield [name, label, f"{seconds:.2f}", f"{scores(run().style, truth[[12]]).psnr:.1f}"]


def memory_table() -> Iterator[Row]:
    """The clip is its own style, and is played again and again as one scene."""
    yield ["clip", "mode", "frames", "peak GPU MiB", "the process's peak MiB so far"]
    video = open_clip(shared_file("data/fastblend/cockatoo_720p_full.mp4"))
    large = _enlarged(clip("cockatoo", DEVICE)["guide"])
    runs: list[tuple[str, Any, Any, int]] = [("720p", video, "fast", n) for n in (1, 10)]
    for label, frames, mode, repeats in runs + [("1080p", large, m, 2) for m in peer.MODES[:3]]:
        if DEVICE.type == "cuda":
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        clips = (chain.from_iterable([frames] * repeats) for _ in range(2))
        count = sum(1 for _ in iter_deflicker(*clips, mode=mode, cuts=[]))
        held = torch.cuda.max_memory_allocated() >> 20 if DEVICE.type == "cuda" else "-"
        host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        yield [label, mode, count, held, host]


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.fastblend_video", description=__doc__
    )
    parser.add_argument(
        "tables", nargs="+", choices=["matcher", "modes", "files", "encoder", "cpu", "memory"]
    )
    parser.add_argument("--peer-seeds", type=int, default=len(SEEDS), metavar="N")
    options = parser.parse_args()
    tables = {"matcher": matcher_table(), "modes": modes_table(options.peer_seeds)}
    tables |= {"files": files_table(), "encoder": encoder_table()}
    tables |= {"cpu": cpu_table(), "memory": memory_table()}
    print_tables(tables[name] for name in options.tables)


if __name__ == "__main__":
    main()
