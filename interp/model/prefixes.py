"""Where a caller asks for replies to be cut short, and the seeds with which they go on."""

from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex

from interp.arguments import as_int, as_ints, as_list, plain
from interp.errors import InputError
from interp.records import Trial
from interp.solution import Solution

At = SupportsIndex | slice | Iterable[SupportsIndex] | Iterable[Iterable[SupportsIndex]] | None
"""Prefixes, by their number of tokens: the same for every reply, or a list for each. None means
every prefix of a reply to the challenge, and a first answer's start and the end of each step."""


def prefixes_of(at: At, replies: Sequence[Trial | Solution]) -> list[list[int]]:
    """The lengths in tokens at which each reply is cut. The replies share their token limit."""
    lengths = [len(one.tokens if isinstance(one, Solution) else one.reply) for one in replies]
    limit = replies[0].protocol.max_new_tokens
    if at is None:
        at = [[one.prefix, *one.ends] for one in replies if isinstance(one, Solution)] or slice(
            None
        )
    if isinstance(at, slice):
        try:
            at = [list(range(length + 1)[at]) for length in lengths]
        except (TypeError, ValueError):
            raise InputError(
                f"`at` is {at}. A slice needs whole numbers, and a step not 0."
            ) from None
    given = as_list(at, "prefix lengths") if isinstance(plain(at), Iterable) else [at]
    if not any(isinstance(plain(item), Iterable) for item in given):
        given = [given] * len(lengths)
    if len(given) != len(lengths):
        raise InputError(
            f"`at` has {len(given)} lists for {len(lengths)} replies. Give one for each."
        )
    each = [as_ints(prefixes, "prefix lengths", least=0) for prefixes in given]
    for number, longest in enumerate(max(prefixes, default=0) for prefixes in each):
        if longest > lengths[number]:
            raise InputError(
                f"Reply {number} has {lengths[number]} tokens, so it has no prefix of "
                f"{longest}. Give a slice, which stops at each reply's end, or a list for each."
            )
        if longest > limit:
            raise InputError(
                f"A prefix has {longest} tokens, and max_new_tokens, which counts them, is "
                f"{limit}. Raise it."
            )
    return each


def seeds_of(seed: Any, count: int) -> list[int]:
    """A seed for each of `count` prompts, from one for all or one for each."""
    seeds = as_ints(seed, "seeds") * (1 if isinstance(plain(seed), Iterable) else count)
    if len(seeds) != count or min(seeds, default=0) < 0:
        raise InputError("Give one seed, or one for each prompt, and none below zero.")
    return seeds


def seeds_from(first: int, samples: int) -> range:
    """A seed for each of the `samples`, counting up from the `first`."""
    first = as_int(first, "seed", least=0)
    return range(first, first + as_int(samples, "samples", least=1))
