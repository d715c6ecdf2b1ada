"""Installs the drop-ins in each Python process that a launched program starts.

The launcher puts this folder on PYTHONPATH, so Python runs this file as it starts. A plugin is
imported only when the process first asks for a module that the plugin replaces, because most
helper processes never do, and importing torch takes seconds.
"""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any


class InstallOnImport:
    """A finder and loader that calls one plugin's `install`, and then leaves `sys.meta_path`."""

    def __init__(self, compat: str, replaces: list[str], options: dict[str, Any]) -> None:
        self.compat, self.replaces, self.options = compat, replaces, options

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self.replaces or not self._has_plugin():
            return None
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True)

    def _has_plugin(self) -> bool:
        """The program may start the Python of another environment, which is left as it is."""
        plugin = self.compat.rpartition(".")[0]
        return all(importlib.util.find_spec(name) for name in ("kernelyard", plugin))

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        """An import gives whatever its loader has left in `sys.modules`."""
        sys.meta_path.remove(self)
        del sys.modules[placeholder.__name__]
        importlib.import_module(self.compat).install(**self.options)
        importlib.import_module(placeholder.__name__)


def run_the_hidden_sitecustomize() -> None:
    """Python runs only the first file of this name, and the system or the user may have one."""
    folders = [Path(entry).resolve() for entry in sys.path]
    ours = Path(__file__).resolve().parent
    last = max(place for place, folder in enumerate(folders) if folder == ours)
    spec = PathFinder.find_spec("sitecustomize", sys.path[last + 1 :])
    if spec and spec.loader:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    for compat, request in json.loads(os.environ.get("KERNELYARD_DROP_INS", "{}")).items():
        sys.meta_path.insert(0, InstallOnImport(compat, **request))
    run_the_hidden_sitecustomize()
