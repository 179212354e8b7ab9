"""How an answer is found in a reply, and when two answers are the same. The rules are English."""

READING = 3
"""Saved with results. Raise it when outcomes or grades change, and older results go out of date."""
