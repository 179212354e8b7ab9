"""The fast path: shared prefixes, no padding, fused attention and a preallocated cache."""
