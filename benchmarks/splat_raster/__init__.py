"""The benchmarks of kernelyard.splat_raster."""
