"""Whole jobs on sequences of frames: deflickering, and painting from keyframes."""
