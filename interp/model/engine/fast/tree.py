"""Packing prompts into a prefix tree, so that each distinct prefix is computed once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch
from jaxtyping import Bool, Int
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from interp.model.engine.request import Edits, Request

Step = tuple[int, tuple[str, ...]]
"""A token with the keys of the edits made at it. Prompts share a node only if both agree."""

MOST_KEYS_A_BATCH = 4096


@dataclass
class Tree:
    """Nodes in depth-first order: each one's descendants follow it directly."""

    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    edits: list[Edits] = field(default_factory=list)
    paths: dict[int, list[int]] = field(default_factory=dict)
    """The nodes of each request, by its number."""

    def attention_batches(
        self, size: int
    ) -> list[tuple[Int[Tensor, "_group _key"], Bool[Tensor, "_group _query _key"]]]:
        """The groups in order, padded and stacked so that many share one call."""
        batches: list[list[tuple[Tensor, Tensor]]] = []
        for keys, visible in self._attention_groups(size):
            full = batches and (len(batches[-1]) + 1) * len(keys) > MOST_KEYS_A_BATCH
            if not batches or full or len(visible) < size:
                batches.append([])
            batches[-1].append((keys, visible))
        return [
            (
                pad_sequence([keys for keys, _ in batch], batch_first=True),
                pad_sequence([seen.T for _, seen in batch], batch_first=True).mT.contiguous(),
            )
            for batch in batches
        ]

    def _attention_groups(
        self, size: int
    ) -> list[tuple[Int[Tensor, "_key"], Bool[Tensor, "_query _key"]]]:
        """For each run of `size` nodes: the nodes that any of them attends to, and the mask."""
        last_descendant = torch.zeros(len(self.tokens), dtype=torch.long)
        for path in self.paths.values():
            last_descendant[path] = last_descendant[path].clamp(min=path[-1])
        nodes = torch.arange(len(self.tokens))
        groups = []
        for queries in nodes.split(size):
            keys = nodes[(nodes <= queries[-1]) & (last_descendant >= queries[0])]
            visible = (keys <= queries[:, None]) & (last_descendant[keys] >= queries[:, None])
            groups.append((keys, visible))
        return groups


def pack(requests: Sequence[Request], most_nodes: int) -> Iterator[Tree]:
    """Sorting puts next to each prompt the one that it shares most with."""
    edits = [request.prompt_edits() for request in requests]
    steps = [
        [(token, tuple(e.key for e in chain)) for token, chain in zip(r.ids, chains, strict=True)]
        for r, chains in zip(requests, edits, strict=True)
    ]
    tree, previous = Tree(), -1
    for number in sorted(range(len(requests)), key=steps.__getitem__):
        ids = requests[number].ids
        shared = _shared_length(steps[previous], steps[number]) if tree.paths else 0
        # A long shared prefix must not fill the tree, or it would be computed for every prompt.
        if tree.paths and len(tree.tokens) + len(ids) - shared > max(most_nodes, 2 * shared):
            yield tree
            tree, shared = Tree(), 0
        start = len(tree.tokens)
        tree.tokens += ids[shared:]
        tree.positions += range(shared, len(ids))
        tree.edits += edits[number][shared:]
        prefix = tree.paths[previous][:shared] if shared else []
        tree.paths[number] = [*prefix, *range(start, len(tree.tokens))]
        previous = number
    if tree.paths:
        yield tree


def _shared_length(first: list[Step], second: list[Step]) -> int:
    for length, (a, b) in enumerate(zip(first, second, strict=False)):
        if a != b:
            return length
    return min(len(first), len(second))
