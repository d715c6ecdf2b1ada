"""A trained model: its network, and all that is needed to give it another tile."""

import copy
from pathlib import Path
from typing import Any

import torch

from .._arguments import as_positive
from .._runtime import as_int, as_path
from . import archive, signals
from .classes import CODES, Rules
from .network import Network, new_network
from .opening import PathName


class Model:
    """What `train` returns. `label` and `evaluate` take it, or the path of its file."""

    def __init__(self, _network: Network, _description: dict[str, Any]) -> None:
        self._network, self._description = _network, _description
        merge = {int(source): target for source, target in _description["merge"].items()}
        self._rules = Rules.checked(merge, _description["ignore"])
        self._trained_on = set(_description["tiles"])

    @property
    def classes(self) -> tuple[int, ...]:
        """The LAS classes that it can give a point."""
        return tuple(self._description["classes"])

    @property
    def signals(self) -> tuple[str, ...]:
        """What it reads besides coordinates: any of "intensity", "returns" and "colour"."""
        return tuple(self._description["signals"])

    @property
    def voxel(self) -> float:
        """In metres, whatever the units of the files."""
        return self._description["voxel_metres"]

    def __repr__(self) -> str:
        return f"Model(classes={self.classes}, signals={self.signals}, voxel={self.voxel})"

    def save(self, path: PathName) -> None:
        """An earlier file there is replaced only once the new one is whole."""
        archive.write(as_path("path", path), "model", self._description, self._network.state_dict())

    @staticmethod
    def load(path: PathName) -> "Model":
        """Opens a model's file, which runs no code."""
        stored = archive.Archive(as_path("path", path), "model")
        try:
            classes = [
                as_int("classes", code, 1, CODES - 1) for code in stored.description["classes"]
            ]
            model = Model(
                new_network(as_int("classes", len(classes), 2, CODES)), stored.description
            )
            as_positive("voxel", model.voxel)
            is_sound = set(model.signals) <= set(signals.COLUMNS) and len(set(classes)) == len(
                classes
            )
        except (AttributeError, KeyError, TypeError, ValueError):
            is_sound = False
        if not is_sound:
            raise stored.damaged
        model._network.load_state_dict(stored.tensors(like=model._network.state_dict()))
        return model

    def _network_on(self, device: torch.device) -> Network:
        return copy.deepcopy(self._network).to(device).eval()


def as_model(model: Model | PathName) -> Model:
    return model if isinstance(model, Model) else Model.load(as_path("model", model))


def files_of(model: Model | PathName) -> list[Path]:
    """The model's file, if it is given as one, which no output may replace."""
    return [] if isinstance(model, Model) else [as_path("model", model)]
