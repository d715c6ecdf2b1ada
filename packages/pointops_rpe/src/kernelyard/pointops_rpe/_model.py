"""The names under which saved models refer to the classes of `_models.stratified`."""

from ._models.stratified import StratifiedTransformer, _Layout, _Stage

__all__ = ["StratifiedTransformer", "_Layout", "_Stage"]
