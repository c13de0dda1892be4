"""Whole compilations, from source text to Wasm: time against size on one core, on all cores and on a GPU."""
