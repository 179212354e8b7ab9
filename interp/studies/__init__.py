"""The work of each built-in study, in a module with a `check` and a `compute`, and what they share."""
