"""Stage 0: runs .flow programs by translating them to Python, so that the compiler can be built from source alone."""
