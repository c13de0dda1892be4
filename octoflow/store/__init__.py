"""What users can do with the store of cache.py: look into it, and fill it ahead of a run."""
