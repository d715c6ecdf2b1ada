"""Pickled trainers name `Ranks` by this module's path, so the name has to resolve here."""

from .programs.ranks import Ranks

__all__ = ["Ranks"]
