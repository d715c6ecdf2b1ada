"""The Python half of the call boundary. Each plugin ships its own copy, as `_runtime`."""

from .aliases import stand_in
from .arguments import (
    MAX_ROWS,
    TypeAndValueError,
    alert_nondeterministic,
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
from .operators import Operators
from .programs.commands import keep_freed_memory, run_command
from .programs.files import FileError, filling, replacing, staging
from .programs.libraries import require_libraries
from .programs.ranks import Group, Ranks, launched
from .torch_internals import float64_norms, multiply_each
from .wrong_types import names_wrong_types

__all__ = [
    "MAX_ROWS",
    "FileError",
    "Group",
    "IndexGuard",
    "Native",
    "Operators",
    "Ranks",
    "TypeAndValueError",
    "alert_nondeterministic",
    "allow_loading",
    "as_float",
    "as_int",
    "as_int32",
    "as_number",
    "as_path",
    "dtype_name",
    "eager",
    "eagerly",
    "empty_like",
    "filling",
    "first_outside",
    "float64_norms",
    "keep_freed_memory",
    "launched",
    "multiply_each",
    "names_wrong_types",
    "not_among",
    "replacing",
    "require_choice",
    "require_iterable",
    "require_libraries",
    "require_not_capturing",
    "require_rank",
    "require_same_device",
    "require_shape",
    "require_tensors",
    "run_command",
    "staging",
    "stand_in",
    "write_into",
]
