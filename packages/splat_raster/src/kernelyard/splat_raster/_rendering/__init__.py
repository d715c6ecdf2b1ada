"""The public functions that draw Gaussians and compare images."""
