"""Publishing modules, and adding them to projects. See docs/modules.md.

The compiler's search imports added.py, so that file and what it imports stay light.
"""
