"""Other projects' import names, for drop-ins."""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import NoReturn


def stand_in(name: str, source: ModuleType, names: list[str]) -> None:
    """Makes `import name` give those names of `source`, in this process. A parent comes first."""
    module = module_from_spec(ModuleSpec(name, None, is_package=True))

    def refuse(attribute: str) -> NoReturn:
        raise AttributeError(f"{name}.{attribute} is not part of {source.__name__}")

    vars(module).update({n: getattr(source, n) for n in names}, __all__=names, __getattr__=refuse)
    sys.modules[name] = module
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)
