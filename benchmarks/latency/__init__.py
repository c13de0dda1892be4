"""How long a kernel that a program has just written takes to give its first result."""
