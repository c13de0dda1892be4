"""What the kernel store, and what is remembered in it, are worth."""
