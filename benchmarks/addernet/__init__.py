"""The benchmarks of kernelyard.addernet."""
