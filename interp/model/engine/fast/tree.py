"""Packing prompts into prefix trees, so that each distinct prefix is computed once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from os.path import commonprefix

import torch
from jaxtyping import Int
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from interp.model.engine.request import Edits, Request

KEYS_A_QUERY = 16
"""A batch holds at most this many keys for each query of one group. Larger ones are no quicker."""


@dataclass
class Tree:
    """Nodes in depth-first order: each one's descendants follow it directly."""

    past: int = 0
    """How many first nodes an earlier pass computed. The next three lists leave them out."""
    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    edits: list[Edits] = field(default_factory=list)
    paths: list[list[int]] = field(default_factory=list)
    """The nodes of each request."""
    _ends: dict[int, int] = field(default_factory=dict)
    """For a node that can gain no more descendants, the first node after them."""

    def __len__(self) -> int:
        return self.past + len(self.tokens)

    def add(self, request: Request, shared: int) -> None:
        """The request's first `shared` nodes are those of the one before it."""
        previous, start = self.paths[-1] if self.paths else range(self.past), len(self)
        self._ends.update(dict.fromkeys(previous[shared:], start))
        self.tokens += request.ids[shared:]
        self.positions += range(shared, len(request.ids))
        self.edits += request.prompt_edits()[shared:]
        self.paths.append([*previous[:shared], *range(start, len(self))])

    def attention_batches(self, size: int) -> list[tuple[int, Int[Tensor, "2 _group _key"]]]:
        """The new nodes in groups of `size`, padded and stacked so that many share one call.

        Each batch has its number of queries a group. Then come the nodes that any query of a group
        attends to, and where each one's descendants end. A query sees a key if `key <= it < end`.
        """
        nodes = torch.arange(len(self))
        ends = torch.tensor([self._ends.get(node, len(self)) for node in range(len(self))])
        batches: list[tuple[int, list[Tensor]]] = []
        for start in range(self.past, len(self), size):
            count = min(size, len(self) - start)
            keys = nodes[(nodes < start + count) & (ends > start)]
            is_full = batches and (len(batches[-1][1]) + 1) * len(keys) > KEYS_A_QUERY * size
            if not batches or is_full or count < size:
                batches.append((count, []))
            batches[-1][1].append(torch.stack([keys, ends[keys]], dim=1))
        # Padding has an end of 0, so nothing sees it.
        return [(count, pad_sequence(groups).permute(2, 1, 0)) for count, groups in batches]


def pack(
    requests: Sequence[Request], most_nodes: int, previous: Sequence[int] = ()
) -> Iterator[Tree]:
    """Trees of the requests, which must be sorted by `steps`: each then shares most with the last.

    A tree goes on from the last request of the one before, and the first from `previous`: the
    steps of a request that is already computed. An earlier pass's states are gone, so a request
    shares with it only what comes before the first position that it reads.
    """
    tree = None
    for request in requests:
        shared = len(commonprefix([[*previous], request.steps]))  # noqa: RUF071 - not paths
        unread = min(shared, *request.positions)
        if tree and unread < shared and tree.paths[-1][unread] < tree.past:
            shared = unread
        new = len(request.ids) - shared
        # What a new tree must compute again must not fill it, or that would be so for every prompt.
        if tree and new and len(tree.tokens) + new > max(most_nodes, 2 * (shared - unread)):
            yield tree
            tree = None
        if tree is None:
            shared, tree = unread, Tree(past=unread)
        tree.add(request, shared)
        previous = request.steps
    if tree:
        yield tree
