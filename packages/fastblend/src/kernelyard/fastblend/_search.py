"""Pickles of compat's matchers name `Search` by this module's path, so it has to resolve here."""

from ._matching.search import Search

__all__ = ["Search"]
