"""The papers' tables, and recipes to copy. Run one with `python -m experiments.NAME`."""
