"""Runs the CUDA backend without a GPU: `arrays` stands in for CuPy, `kernels` for the device."""
