"""Where work runs under `--device auto`, and the plan that `--explain` shows. docs/placement.md describes both.

steps.py reads what the runtime is about to do, model.py prices it, history.py knows what is likely to follow, and
planner.py joins those into a problem for cut.py. None is imported until a program has work that is worth weighing.
"""
