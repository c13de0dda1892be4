"""Measures OctoFlow beside its peers, in one run. docs/performance.md describes the method."""
