"""Peers' times that were measured earlier, from benchmarks/recorded/PLUGIN.json."""

import functools
import json
from pathlib import Path
from typing import NamedTuple

import torch

_FOLDER = Path(__file__).resolve().parents[1] / "recorded"


class Record(NamedTuple):
    ms: float
    card: str


@functools.cache
def _records_of(plugin: str) -> dict[tuple[str, str], Record]:
    return {
        (workload, operation): Record(ms, peer["card"])
        for peer in json.loads((_FOLDER / f"{plugin}.json").read_text())
        for workload, operations in peer["ms"].items()
        for operation, ms in operations.items()
    }


def find_record(plugin: str, workload: str, operation: str) -> Record | None:
    return _records_of(plugin).get((workload, operation))


def faster_record(
    record: Record | None, measured_ms: float | None, device: torch.device
) -> Record | None:
    """The record, if it beats the peer's time in this run and was made with this kind of card."""
    if record is None or (measured_ms and measured_ms <= record.ms):
        return None
    return record if device.type == "cuda" and record.card in torch.cuda.get_device_name() else None
