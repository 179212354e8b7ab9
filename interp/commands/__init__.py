"""The commands that are not studies. Each has a module here, with a `run`."""
