"""The work of each built-in study, as a `check` and a `compute`, and what the studies share."""
