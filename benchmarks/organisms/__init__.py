"""Tiny chat models whose lead and cause are known by construction, put through the studies."""
