"""Each plugin's main results beside the fastest peer, whether that was run or recorded."""

from collections.abc import Mapping
from typing import NamedTuple

from benchmarks.harness import Row, print_table
from benchmarks.harness.records import all_records
from benchmarks.harness.results import Result

from .tables import MISSING, print_origin, select


class Pick(NamedTuple):
    """Rows of one suite."""

    suite: str
    rows: Mapping[str, str]  # regular expressions, by their columns
    peer: str  # the one that the suite runs
    label: str = "{workload}, {operation}"  # this and the next two are formats of a row
    workload: str = "{workload}"  # as the records name it
    operation: str = "{operation}"
    ms_column: str = "ms"


class Comparison(NamedTuple):
    label: str
    ms: float
    peer: str
    peer_ms: float
    recorded: bool
    result: Result

    @property
    def ratio(self) -> float:
        return self.peer_ms / self.ms


def _kernels(workload: str, operation: str, peer: str, label: str = "{operation}") -> Pick:
    rows = {"workload": workload, "operation": operation}
    return Pick("kernels", rows, peer, label="{workload}, " + label)


_SCENES = "S100k|S1M|S3M|Guitar"
_LAYERS = "c1|c6|i1|i3|i5"  # 3x3 and 1x1 layers of both networks, the worst among them
PICKS = {
    "splat_raster": [
        _kernels(_SCENES, "forward", "gsplat"),
        _kernels(_SCENES, r"forward \+ backward", "gsplat"),
        _kernels(_SCENES, "beside Faster-GS, forward", "Faster-GS", "forward"),
        _kernels(_SCENES, r"beside Faster-GS, .* backward", "Faster-GS", "forward + backward"),
        Pick(
            "inference",
            {},
            "HiGS",
            label="{workload}, inference",
            operation="inference",
            ms_column="inference ms",
        ),
        Pick(
            "recipe",
            {},
            "Faster-GS",
            label="{capture}, each of {steps} training steps",
            workload="{capture}",
            operation="{steps} steps",
            ms_column="ms a step",
        ),
    ],
    "pointops_rpe": [
        _kernels(r"S\d", "chain forward", "torch.compile", "attention forward"),
        _kernels(r"S\d", r"chain forward \+ backward", "torch.compile", "forward + backward"),
        _kernels("model", "one step", "pointops2", "a Stratified Transformer's step"),
        _kernels("patches of 128", "2 heads, beside dense", "dense attention", "with the bias"),
        _kernels(r"patches of \d+", "2 heads, beside flash", "flash, no bias", "against no bias"),
        *(
            _kernels("convolution", f"{width}, beside {form}", f"torch.compile, {form}", width)
            for width in ("32 channels", "256 channels")
            for form in ("all taps at once", "tap by tap")
        ),
    ],
    "fastblend": [
        Pick(
            "files",
            {},
            "diffsynth",
            label="{mode}, file to file",
            workload="cockatoo files",
            operation="{mode}",
            ms_column="ms a frame",
        ),
        Pick(
            "matcher",
            {"settings": "FastBlend's"},
            "diffsynth",
            label="{pairs}, the matcher at FastBlend's settings",
            workload="{pairs}",
            operation="matcher",
        ),
    ],
    "addernet": [
        _kernels("cdist.*", "forward", "torch.cdist"),
        _kernels("cdist.*", "the same, beside torch.compile", "torch.compile", "forward"),
        _kernels("cdist.*", r"forward \+ backward", "torch.cdist"),
        _kernels("cdist.*", "both, beside torch.compile", "torch.compile", "forward + backward"),
        _kernels(_LAYERS, "forward", "torch.compile"),
        _kernels(_LAYERS, "weight gradient beside cuDNN's default", "cuDNN", "weight gradient"),
        _kernels("ResNet-20", "a training step.*|torch's.*", "convolutions"),
    ],
}


def _compare(plugin: str, pick: Pick, result: Result) -> Comparison:
    names = pick.workload.format_map(result), pick.operation.format_map(result)
    peers = [
        (record.ms, record.peer, True)
        for record in all_records(plugin, *names)
        if record.card in result["machine"]
    ]
    if result.get("peer ms", MISSING) != MISSING:
        peers.append((float(result["peer ms"]), pick.peer, False))
    if not peers:
        raise ValueError(f"{plugin}: no peer has a time for {names} on {result['machine']}")
    peer_ms, peer, recorded = min(peers)
    label, ms = pick.label.format_map(result), float(result[pick.ms_column])
    return Comparison(label, ms, peer, peer_ms, recorded, result)


def comparisons(plugin: str) -> list[Comparison]:
    """Of the rows that get one label, only that with the fastest peer is kept."""
    by_label: dict[str, list[Comparison]] = {}
    for pick in PICKS[plugin]:
        for result in select(f"{plugin}/{pick.suite}", "gpu", **pick.rows):
            found = _compare(plugin, pick, result)
            by_label.setdefault(found.label, []).append(found)
    return [min(rivals, key=lambda each: each.peer_ms) for rivals in by_label.values()]


def fastest_peers(plugin: str) -> None:
    """Prints the comparisons as a table."""
    found = comparisons(plugin)
    rows: list[Row] = [["work", "ms", "fastest peer", "its ms", "ratio"]]
    for each in found:
        peer = f"{each.peer}, recorded" if each.recorded else each.peer
        rows.append([each.label, f"{each.ms:g}", peer, f"{each.peer_ms:g}", f"{each.ratio:.3g}x"])
    print_table(rows)
    print_origin([each.result for each in found])
