"""The Python API beside Numba."""
