"""How often a model turns a request into a valid program, and into the right one: `python -m benchmarks.ask`."""
