"""What the model expects after a state, and the token that it chooses there."""

from dataclasses import dataclass
from itertools import chain

import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.model.engine.head import Head, VerdictIds, margin_and_mass
from interp.model.engine.hooks import check_finite


@dataclass(frozen=True)
class NextToken:
    entropy: float
    margin: float
    mass: float
    token: int
    log_probability: float
    """Of that token, before any temperature."""

    @classmethod
    def of(cls, numbers: list[float]) -> "NextToken":
        entropy, margin, mass, token, log_probability = numbers
        return cls(entropy, margin, mass, int(token), log_probability)


class NextTokenReader:
    """Its work stays on the head's device, and one small table comes back."""

    def __init__(self, head: Head, verdict_ids: VerdictIds) -> None:
        self._head = head
        self._answers = torch.tensor([*chain(*verdict_ids)], dtype=torch.long).to(head.device)
        self._true, self._false = self._answers.split([len(ids) for ids in verdict_ids])

    def read(
        self,
        final: Float[Tensor, "row d_model"],
        temperature: float = 0.0,
        draws: list[float] | None = None,
    ) -> list[NextToken]:
        """Each row's token is the likeliest, or is sampled by its draw from 0 to 1."""
        final = final.to(self._head.device)
        logits = self._head(final)
        if len(self._answers) and not self._head.is_exact:
            logits[:, self._answers] = self._head.exact(final, self._answers)
        tokens = (
            logits.max(dim=-1).indices if draws is None else _sample(logits, temperature, draws)
        )
        log_probs = logits.log_softmax(dim=-1)
        margin, mass = margin_and_mass(log_probs, (self._true, self._false)).values()
        entropy = torch.exp(log_probs, out=logits).mul_(log_probs).sum(dim=-1).neg()
        chosen = log_probs.gather(1, tokens[:, None].to(log_probs.device))[:, 0]
        ids = tokens.to(entropy)  # float32 holds any token id exactly
        table = torch.stack([entropy, margin, mass, ids, chosen], 1).cpu()
        check_finite(table[:, 0])
        return list(map(NextToken.of, table.tolist()))


def _sample(
    logits: Float[Tensor, "row vocab"], temperature: float, draws: list[float]
) -> Int[Tensor, "row"]:
    logits = logits.cpu() if logits.is_mps else logits  # which has no float64
    cumulative = logits.double().div_(temperature).softmax(dim=-1).cumsum_(dim=-1)
    levels = torch.tensor(draws, dtype=torch.float64).to(logits.device) * cumulative[:, -1]
    return torch.searchsorted(cumulative, levels[:, None])[:, 0]
