"""The command line: `python -m loader`, also installed as `octoflow`."""
