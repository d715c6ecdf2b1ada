"""The Python half of the call boundary. Each plugin ships its own copy, as `_runtime`."""

from .aliases import stand_in
from .arguments import (
    HALVES,
    MAX_ROWS,
    TypeAndValueError,
    as_float,
    as_int,
    as_number,
    as_path,
    dtype_name,
    empty_like,
    not_among,
    require_choice,
    require_iterable,
    require_not_capturing,
    require_rank,
    require_same_device,
    require_shape,
    require_tensors,
    write_into,
)
from .eager import eager, eagerly
from .indices import IndexGuard, as_int32, first_outside
from .loading import allow_loading
from .native import Native
from .operators import Operators, is_plain_call
from .programs.commands import Command
from .programs.devices import usable_device
from .programs.failures import blaming, is_out_of_memory
from .programs.files import FileError, preparing, publishing, replacing, some_of
from .programs.libraries import require_libraries
from .programs.outputs import require_apart, require_writable
from .programs.ranks import Group, Ranks, launched
from .programs.signals import Interrupts, uninterrupted
from .torch_internals import (
    direct_apply,
    float64_norms,
    multiply_each,
    only_runs_forward,
    unhooked_layers,
)
from .wrong_types import names_wrong_types

__all__ = [
    "HALVES",
    "MAX_ROWS",
    "Command",
    "FileError",
    "Group",
    "IndexGuard",
    "Interrupts",
    "Native",
    "Operators",
    "Ranks",
    "TypeAndValueError",
    "allow_loading",
    "as_float",
    "as_int",
    "as_int32",
    "as_number",
    "as_path",
    "blaming",
    "direct_apply",
    "dtype_name",
    "eager",
    "eagerly",
    "empty_like",
    "first_outside",
    "float64_norms",
    "is_out_of_memory",
    "is_plain_call",
    "launched",
    "multiply_each",
    "names_wrong_types",
    "not_among",
    "only_runs_forward",
    "preparing",
    "publishing",
    "replacing",
    "require_apart",
    "require_choice",
    "require_iterable",
    "require_libraries",
    "require_not_capturing",
    "require_rank",
    "require_same_device",
    "require_shape",
    "require_tensors",
    "require_writable",
    "some_of",
    "stand_in",
    "unhooked_layers",
    "uninterrupted",
    "usable_device",
    "write_into",
]
