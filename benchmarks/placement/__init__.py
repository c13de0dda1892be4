"""`--device auto` beside `--device cpu` and `--device gpu`."""
