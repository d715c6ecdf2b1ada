"""The benchmarks of kernelyard.pointops_rpe."""
