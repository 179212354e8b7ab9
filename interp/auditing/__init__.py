"""Timing tests on per-token scores from any source, against any event. No torch."""
