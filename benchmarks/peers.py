"""The same work done as users of transformers, TransformerLens and nnsight would do it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor
from transformers import AutoModelForCausalLM

from interp.model.engine.head import VerdictIds
from interp.model.hardware import DTYPES
from interp.model.subject import Subject

Prompts = list[list[int]]
Replies = list[tuple[list[int], Tensor]]
"""Each reply's tokens and its states, as "token layer d_model"."""


class Peers:
    """Each batches prompts of like length, pads on the left, and skips logits that go unread."""

    def __init__(self, subject: Subject, batch_size: int, model: Any = None) -> None:
        self._subject, self._batch_size = subject, batch_size
        self._stop_ids = sorted(subject.prompter.stop_ids)
        self.model = model or AutoModelForCausalLM.from_pretrained(
            subject.id.name, dtype=DTYPES[subject.id.compute_dtype]
        ).to(subject.device)
        self._blocks = self.model.model.layers

    def capture(self, prompts: Prompts) -> Float[Tensor, "prompt layer d_model"]:
        def run(tokens: Tensor, mask: Tensor) -> Tensor:
            with self.recording(True) as states:
                self.model.model(tokens, mask, _positions(mask), use_cache=False)
            return torch.stack(states, dim=1).cpu()

        return torch.stack(self._batched(prompts, run))

    def margins(self, prompts: Prompts, verdict_ids: VerdictIds) -> Float[Tensor, "prompt"]:
        def run(tokens: Tensor, mask: Tensor) -> Tensor:
            output = self.model(tokens, mask, _positions(mask), use_cache=False, logits_to_keep=1)
            true, false = (output.logits[:, 0, ids].float().logsumexp(1) for ids in verdict_ids)
            margins: Tensor = (true - false).cpu()
            return margins

        return torch.stack(self._batched(prompts, run))

    def run_with_cache(self, prompts: Prompts) -> Float[Tensor, "prompt layer d_model"]:
        model = self._subject.model
        names = [f"blocks.{block}.hook_resid_post" for block in range(model.cfg.n_layers)]
        names.insert(0, "blocks.0.hook_resid_pre")

        def run(tokens: Tensor, mask: Tensor) -> Tensor:
            _, cache = model.run_with_cache(
                tokens, attention_mask=mask, names_filter=names, return_type=None
            )
            return torch.stack([cache[name][:, -1] for name in names], dim=1).cpu()

        return torch.stack(self._batched(prompts, run))

    def nnsight(self) -> Callable[[Prompts], Tensor]:
        from nnsight import NNsight

        # A model of its own, so that its hooks do not slow the others.
        traced = NNsight(Peers(self._subject, self._batch_size).model.model)

        def run(tokens: Tensor, mask: Tensor) -> Tensor:
            states = []
            with traced.trace(tokens, mask, _positions(mask), use_cache=False):
                states.append(traced.embed_tokens.output[:, -1].clone())
                states.extend([block.output[:, -1].clone() for block in traced.layers])
            return torch.stack(states, dim=1).cpu()

        return lambda prompts: torch.stack(self._batched(prompts, run))

    def generate(
        self, prompts: Prompts, max_new_tokens: int, capture: bool, temperature: float = 0.0
    ) -> Replies:
        sampling = {"temperature": temperature, "top_k": 0, "top_p": 1.0} if temperature else {}

        def run(tokens: Tensor, mask: Tensor) -> Replies:
            with self.recording(capture) as states:
                output = self.model.generate(
                    tokens,
                    attention_mask=mask,
                    # One more, so that the last token's state is computed too.
                    max_new_tokens=max_new_tokens + capture,
                    do_sample=bool(sampling),
                    **sampling,
                    repetition_penalty=1.0,
                    eos_token_id=self._stop_ids,
                    pad_token_id=self._stop_ids[0],
                )
            replies = [self._until_stop(row[:max_new_tokens]) for row in output[:, mask.shape[1] :]]
            if not capture:
                return [(reply, torch.empty(0)) for reply in replies]
            steps = torch.stack(states, dim=1).cpu().unflatten(1, (-1, len(self._blocks) + 1))
            return [(r, row[1 : len(r) + 1]) for r, row in zip(replies, steps, strict=True)]

        return self._batched(prompts, run)

    def _until_stop(self, row: Int[Tensor, "token"]) -> list[int]:
        tokens: list[int] = row.tolist()
        return tokens[: next((i for i, t in enumerate(tokens) if t in self._stop_ids), None)]

    def _batched(self, prompts: Prompts, run: Callable[[Tensor, Tensor], Any]) -> list[Any]:
        order = sorted(range(len(prompts)), key=lambda i: len(prompts[i]))
        results: dict[int, Any] = {}
        for start in range(0, len(order), self._batch_size):
            batch = order[start : start + self._batch_size]
            width = len(prompts[batch[-1]])
            rows = [[-1] * (width - len(prompts[i])) + prompts[i] for i in batch]
            tokens = torch.tensor(rows, device=self._subject.device)
            with torch.no_grad():
                outputs = run(tokens.clamp(min=0), (tokens >= 0).long())
            results.update(zip(batch, outputs, strict=True))
        return [results[i] for i in range(len(prompts))]

    @contextmanager
    def recording(self, wanted: bool) -> Iterator[list[Tensor]]:
        states: list[Tensor] = []
        with ExitStack() as hooks:
            for part in [self.model.model.embed_tokens, *self._blocks] if wanted else []:
                hook = part.register_forward_hook(lambda _, __, x: states.append(x[:, -1].clone()))
                hooks.callback(hook.remove)
            yield states


def _positions(mask: Int[Tensor, "row position"]) -> Int[Tensor, "row position"]:
    return (mask.cumsum(dim=1) - 1).clamp(min=0)
