"""Pickles from release 78d7626 look for gsplat's enum at this path."""

from .rendering import RollingShutterType

__all__ = ["RollingShutterType"]
