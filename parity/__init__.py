"""Checks that every way of compiling and running a program gives the same bytes."""
