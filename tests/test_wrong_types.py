"""Every public entry either takes a value of another type, or names it in a TypeError."""

import inspect
import re

import numpy as np
import pytest
import torch
from tests.calls import entries, valid_call

from kernelyard.fastblend import Settings
from kernelyard.pointops_rpe.compat.pointops2_cuda import dot_prod_with_idx_forward_cuda
from kernelyard_testing.processes import PLUGINS


def wrong_values(valid, annotation):
    """Values that a user might pass by mistake, less those that the annotation allows."""
    declared = str(annotation)
    values = {"an object": object()}
    if not re.search(r"None|Optional", declared):
        values["None"] = None
    if not re.search(r"\bstr\b|Literal", declared) and not isinstance(valid, str):
        values["a str"] = "text"
    if not re.search(r"Sequence|Iterable", declared):
        values["a list"] = valid.tolist() if torch.is_tensor(valid) else [valid, valid]
    if "float" not in declared:
        values["a float"] = float(valid) if type(valid) is int else 1.5
    if torch.is_tensor(valid):
        values["an array"] = valid.detach().numpy()
    elif not re.search(r"bool|Any|Sequence|Iterable", declared):
        values["an array"] = np.ones(2)
    return values


def mistakes(call):
    """Yields the names that an error may give, what is wrong, and the changed arguments."""
    parameters = inspect.signature(call.function).parameters
    for name, valid in call.arguments.items():
        if name == "self" or (isinstance(valid, bool) and name != "check"):
            continue  # other flags are read as `if` reads them
        for kind, wrong in wrong_values(valid, parameters[name].annotation).items():
            yield [name], f"{name} as {kind}", {name: wrong}
        if hasattr(valid, "_fields"):
            for field, annotation in type(valid).__annotations__.items():
                for kind, wrong in wrong_values(getattr(valid, field), annotation).items():
                    spoilt = valid._replace(**{field: wrong})
                    yield [name, field], f"{name}.{field} as {kind}", {name: spoilt}
        elif isinstance(valid, (list, tuple)) and valid and name != "arguments":
            yield [name], f"{name} holding an object", {name: [*valid[:-1], object()]}


def is_clear(error, names):
    lead, _, fault = str(error).partition(": ")
    if not fault or not set(names) & set(re.findall(r"\w+", lead)):
        return False
    # Some arguments are refused whatever their type: they are not supported, or exclude another.
    is_refused = isinstance(error, NotImplementedError) or re.search("one of them|must have", fault)
    return isinstance(error, TypeError) or is_refused


def unclear_errors(entry, folder):
    call = valid_call(entry, folder)
    for names, mistake, changes in mistakes(call):
        try:
            call.run(**changes)
        except Exception as error:
            if not is_clear(error, names):
                yield f"{entry} with {mistake}: {error!r:.110}"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("plugin", PLUGINS)
def test_a_wrong_type_is_named(plugin, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    faults = [fault for entry in entries(plugin) for fault in unclear_errors(entry, tmp_path)]
    assert not faults, "\n".join(faults)


def test_a_value_of_another_type_that_does_no_harm_is_not_blamed():
    q, table, rel_idx = torch.ones(2, 1, 1), torch.ones(1, 1, 1, 3), torch.zeros(1, 3).int()
    output = torch.zeros(1, 1)

    def add_scores(index):
        unread, pairs = None, 1.0
        dot_prod_with_idx_forward_cuda(unread, pairs, 1, 1, q, index, table, rel_idx, output)

    add_scores(torch.tensor([1]))
    assert output.item() == 3
    with pytest.raises(IndexError, match=r"^index\[0\] is 2"):
        add_scores(torch.tensor([2]))
    with pytest.raises(TypeError, match=r"^index: expected dtype"):
        add_scores(torch.tensor([1.0]))


def test_a_choice_of_the_wrong_type_is_still_a_value_error():
    with pytest.raises(ValueError, match=r"^vote: expected one of"):
        Settings(vote=None)
