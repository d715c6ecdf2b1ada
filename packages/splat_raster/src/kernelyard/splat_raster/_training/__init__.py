"""Fitting Gaussians to a capture."""
