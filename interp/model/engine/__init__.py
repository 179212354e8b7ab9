"""Batched forward passes and decoding, with the residual stream read and edited."""
