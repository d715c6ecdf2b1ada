"""Peers' times and scores that were measured earlier, from benchmarks/recorded/PLUGIN.json."""

import functools
import json
from pathlib import Path
from typing import Any, NamedTuple

import torch

_FOLDER = Path(__file__).resolve().parents[1] / "recorded"


class Record(NamedTuple):
    ms: float
    card: str
    peer: str


@functools.cache
def _peers_of(plugin: str) -> list[dict[str, Any]]:
    return json.loads((_FOLDER / f"{plugin}.json").read_text())


def all_records(plugin: str, workload: str, operation: str) -> tuple[Record, ...]:
    """In the file's order, which begins with the peer that the suite itself runs."""
    return tuple(
        Record(ms, peer["card"], peer["peer"])
        for peer in _peers_of(plugin)
        if (ms := peer.get("ms", {}).get(workload, {}).get(operation))
    )


def find_record(plugin: str, workload: str, operation: str) -> Record | None:
    """That of the suite's own peer."""
    return next(iter(all_records(plugin, workload, operation)), None)


def recorded_scores(plugin: str, workload: str, operation: str) -> list[float]:
    """The quality of the suite's own peer, which does not depend on the card."""
    (scores,) = (peer["scores"] for peer in _peers_of(plugin) if "scores" in peer)
    return scores[workload][operation]


def faster_record(
    record: Record | None, measured_ms: float | None, device: torch.device
) -> Record | None:
    """The record, if it beats the peer's time in this run and was made with this kind of card."""
    if record is None or (measured_ms and measured_ms <= record.ms):
        return None
    return record if device.type == "cuda" and record.card in torch.cuda.get_device_name() else None
