"""Scorers, which give each token of a reply a score, and the one way in which all are tested."""
