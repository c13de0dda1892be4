"""Whole-array work on a hardware GPU, beside PyTorch, JAX and CuPy."""
