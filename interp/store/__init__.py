"""The run folder: its files, its stored model passes, and the workers that fill it."""
