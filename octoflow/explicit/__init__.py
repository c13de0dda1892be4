"""Buffers, kernels, chains and queues for Python. A `Context` makes them; stdlib/gpu.flow does the work."""
