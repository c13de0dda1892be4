"""Calling .flow functions from Python. stdlib/python/ is the other side."""
