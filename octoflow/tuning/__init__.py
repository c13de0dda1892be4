"""Rewrites of a kernel by a language model, kept only if they are the same and faster. See docs/tuning.md."""
