"""The benchmarks of kernelyard.fastblend."""
