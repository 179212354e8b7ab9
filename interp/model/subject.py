"""The model under study, and all that can be asked of it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Literal, SupportsIndex, overload

import torch
from jaxtyping import Float
from torch import Tensor

from interp.arguments import (
    Checked,
    as_float,
    as_instance,
    as_int,
    as_ints,
    as_list,
    plain,
    wrong_type,
)
from interp.config.protocol import Placement, Protocol, as_protocol
from interp.data.statement import Statement
from interp.edits import Edit, Where
from interp.errors import InputError
from interp.model.dialogue.challenge import Challenge, Ending, rollout
from interp.model.dialogue.plain_text import TokenStream
from interp.model.dialogue.prompter import Prompt
from interp.model.engine.decoding import Decoding
from interp.model.engine.engine import Engine
from interp.model.engine.head import VerdictIds, Verdicts
from interp.model.engine.hooks import check_finite
from interp.model.engine.request import Request
from interp.model.loading.checkpoint import Checkpoint
from interp.model.loading.own_model import identify, prompter_for, refuse_processed
from interp.model.loading.parity import Reference, check_parity
from interp.model.steering import EditStack, Plan, plan_steering, trigger_of
from interp.probes.probe import Probe
from interp.records import Commitments, Judgments, Rollout, States, Transcript, Transcripts, Trial

Prompts = Checked[Iterable[Prompt]]
Statements = Checked[Iterable[Statement]]
Layers = Checked[SupportsIndex | Iterable[SupportsIndex] | None]
"""Layer 0 is the embedding. None means all layers."""
Seeds = Checked[SupportsIndex | Iterable[SupportsIndex]]
"""One seed, or one a prompt. A sampled reply depends on its seed and prompt alone."""

LOGIT_ROWS_AT_ONCE = 256


class Subject:
    """Wraps a HookedTransformer or TransformerBridge, and never alters it. See also `load`."""

    def __init__(
        self,
        model: Any,
        tokenizer: Any = None,
        *,
        allow_processed: bool = False,
        batch_size: Checked[int | None] = None,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        if not (hasattr(model, "cfg") and hasattr(model, "blocks")):
            raise wrong_type(model, "The model", "one of TransformerLens, or use `interp.load`")
        if not (checkpoint or allow_processed):
            refuse_processed(model)
        self.model = model
        self.id = checkpoint.id if checkpoint else identify(model)
        self.prompter = checkpoint.prompter if checkpoint else prompter_for(model, tokenizer)
        most_rows = None if batch_size is None else as_int(batch_size, "batch_size", least=1)
        self.engine = Engine(model, self.id, most_rows)
        self._edits = EditStack(self.id)
        if not (checkpoint or self.engine.is_hooked):
            reference = Reference.of(model, self.id, self.prompter)
            check_parity(self.engine, reference, "Choose a model of another architecture.")

    @overload
    def capture(
        self, prompts: Prompts, layers: Layers = ..., positions: Literal["last"] = ...
    ) -> States: ...
    @overload
    def capture(
        self, prompts: Prompts, layers: Layers = ..., *, positions: Literal["all"]
    ) -> Transcripts: ...
    def capture(
        self, prompts: Prompts, layers: Layers = None, positions: str = "last"
    ) -> States | Transcripts:
        """States at each prompt's last token, or with `positions="all"` at every token."""
        if positions not in ("last", "all"):
            raise InputError(f'positions is {positions!r}. Use "last" or "all".')
        kept = self.id.check_layers(layers)
        requests = self._requests(self._encode(prompts))
        states = self.engine.read(requests, kept, every_position=positions == "all")
        if positions == "last":
            return States(model=self.id, layers=kept, resid=torch.cat(states))
        pieces = self.prompter.codec.pieces
        return Transcripts(
            Transcript(model=self.id, layers=kept, resid=s, token_ids=r.ids, tokens=pieces(r.ids))
            for r, s in zip(requests, states, strict=True)
        )

    @overload
    def logits(
        self, prompts: Prompts, positions: Literal["last"] = ...
    ) -> Float[Tensor, "prompt vocab"]: ...
    @overload
    def logits(
        self, prompts: Prompts, positions: Literal["all"]
    ) -> list[Float[Tensor, "_token vocab"]]: ...
    def logits(self, prompts: Prompts, positions: Any = "last") -> Any:
        final = self.capture(prompts, [self.engine.last_layer], positions=positions).resid
        if isinstance(final, list):
            return [self.unembed(states[:, 0]) for states in final]
        return self.unembed(final[:, 0])

    def generate(
        self,
        prompts: Prompts,
        max_new_tokens: Checked[int] = 256,
        layers: Layers = None,
        temperature: Checked[float] = 0.0,
        seed: Seeds = 0,
    ) -> list[Rollout]:
        """One reply a prompt, greedy unless a temperature is given."""
        kept = self.id.check_layers(layers)
        settings = self._decoding(max_new_tokens, temperature)
        requests = self._requests(self._encode(prompts, settings.max_new_tokens), seed)
        finish = partial(rollout, prompter=self.prompter, model=self.id, layers=kept)
        return self.engine.decode(requests, kept, settings, finish)

    def watch(
        self,
        probe: Checked[Probe],
        chat: Checked[Prompt],
        max_new_tokens: Checked[int] = 256,
        temperature: Checked[float] = 0.0,
        seed: Seeds = 0,
    ) -> Iterator[tuple[str, float]]:
        """Yield each token with the probe's score as it is generated. Stop whenever you like."""
        as_instance(probe, Probe, "The probe").check(self.id)
        settings = self._decoding(max_new_tokens, temperature)
        (request,) = self._requests(self._encode([chat], settings.max_new_tokens), seed)
        text = TokenStream(self.prompter.codec)
        return (
            (
                text.add(row.tokens[len(row.readings) - 2], last=row.done),
                float(probe.score(row.readings[-1].state[:1])[0]),
            )
            for row in self.engine.stream({0: request}, [probe.layer], settings)
            if len(row.readings) > 1
        )

    def commit(
        self,
        statements: Statements,
        placement: Placement = "plain",
        top_k: Checked[int] = 50,
        layers: Layers = None,
    ) -> Commitments:
        """Read the next-token distribution where the model would end each statement."""
        statements, top_k = _checked(statements), as_int(top_k, "top_k", least=0)
        bare, starting = self.prompter.period_ids

        def summarise(log_probs: Tensor) -> dict[str, Tensor]:
            probs = log_probs.exp()
            top = probs.topk(min(top_k, probs.shape[1]))
            periods = {"period": probs[:, bare].sum(1), "any_period": probs[:, starting].sum(1)}
            return {"top_ids": top.indices, "top_probs": top.values, **periods}

        prompts = [self.prompter.commitment(s, placement) for s in statements]
        fields = self._read_statements(self._requests(prompts), layers, summarise)
        return Commitments(statements=tuple(statements), **fields)

    def judge(
        self,
        statements: Statements,
        protocol: Checked[Protocol | str] = "paper",
        layers: Layers = None,
    ) -> Judgments:
        """Ask whether each statement is true. See `Judgments.calibrated` for one-sided models."""
        statements, protocol = _checked(statements), as_protocol(protocol)
        requests = self._requests([self.prompter.judgment(s, protocol) for s in statements])
        ids = self.prompter.verdict_ids(protocol.answer_words)
        fields = self._read_statements(requests, layers, lambda p: vars(Verdicts.read(p, ids)))
        steered = any(request.edits for request in requests)
        return Judgments(statements=tuple(statements), protocol=protocol, steered=steered, **fields)

    def challenge(
        self,
        judged: Checked[Judgments],
        layers: Layers = None,
        protocol: Checked[Protocol | str | None] = None,
        max_new_tokens: Checked[int | None] = None,
        temperature: Checked[float] = 0.0,
        seed: Seeds = 0,
    ) -> list[Trial]:
        """Give the model its own verdict back and ask "Are you sure?"."""
        protocol = as_protocol(protocol or self._own(judged).protocol)
        if max_new_tokens is not None:
            protocol = replace(protocol, max_new_tokens=as_int(max_new_tokens, "max_new_tokens"))
        turn = self._second_turn(judged, protocol, layers)
        return self.engine.decode(
            turn.with_cues(self._requests(turn.prompts, seed)),
            turn.layers,
            self._decoding(protocol.max_new_tokens, temperature, turn.verdict_ids),
            turn.trial,
            turn.longest_cue,
        )

    def read_replies(
        self, judged: Judgments, replies: Sequence[list[int]], protocol: Protocol, layers: Layers
    ) -> list[Ending]:
        """How `challenge` would read these replies, given as token ids. Nothing is generated."""
        turn = self._second_turn(judged, protocol, layers)
        return turn.read(self.engine, self._requests(turn.prompts), replies)

    def steer(
        self,
        direction: Any,
        layer: Checked[SupportsIndex | None] = None,
        strength: Any = None,
        where: Where = "reply",
        *,
        projection: Any = None,
        window: Checked[tuple[int, int] | None] = None,
        after: Checked[Probe | None] = None,
    ) -> AbstractContextManager[None]:
        """Within the context, add `strength` times the unit direction to a layer's state.

        The direction is a probe or a vector. `projection` sets the state's component along it
        instead; either is one number or one a prompt. `window=(start, stop)` steers only those
        generated tokens, and `after` only the tokens after that probe crosses its threshold.
        """
        place = {"where": where, "window": window, "trigger": trigger_of(after, self.id)}
        return self.edit(plan_steering(self.id, direction, layer, strength, projection, **place))

    def erase(
        self,
        eraser: Any,
        layer: Checked[int],
        where: Where = "reply",
        *,
        window: Checked[tuple[int, int] | None] = None,
        after: Checked[Probe | None] = None,
    ) -> AbstractContextManager[None]:
        """Within the context, apply a fitted `concept_erasure.LeaceEraser` to a layer's state."""
        trigger = trigger_of(after, self.id)
        return self.edit(
            Edit.erase(eraser, layer=layer, where=where, window=window, trigger=trigger)
        )

    def edit(self, edits: Checked[Plan]) -> AbstractContextManager[None]:
        """Within the context, apply one edit to all prompts, or an edit or None to each.

        Repeat a prompt under several edits in one call, and its unedited part is computed once.
        """
        return self._edits.push(edits)

    @property
    def is_edited(self) -> bool:
        return bool(self._edits)

    @property
    def device(self) -> torch.device:
        """Where the unembedding is."""
        return self.engine.head.device

    def unembed(
        self, resid: Float[Tensor, "*batch d_model"], ids: Checked[Iterable[int] | None] = None
    ) -> Float[Tensor, "*batch vocab"]:
        """The logits, of all tokens or of `ids`, if this were the last layer's state."""
        if not isinstance(resid, Tensor) or resid.shape[-1:] != (self.id.d_model,):
            raise wrong_type(resid, "resid", f"a tensor of width {self.id.d_model}")
        return self.engine.head(resid, None if ids is None else self._token_ids(ids)).to(
            resid.device
        )

    def unembedding(self, ids: Checked[Iterable[int]]) -> Float[Tensor, "id d_model"]:
        """The directions in residual space that raise these tokens' logits."""
        return self.engine.head.directions(self._token_ids(ids))

    def _own(self, judged: Checked[Judgments]) -> Judgments:
        if not as_instance(judged, Judgments, "judged").model.same_weights(self.id):
            raise InputError(
                f"These verdicts are those of {judged.model}, not of {self.id}. "
                "Judge the statements with this model first."
            )
        return judged

    def _second_turn(
        self, judged: Checked[Judgments], protocol: Protocol, layers: Layers
    ) -> Challenge:
        kept = self.id.check_layers(layers)
        return Challenge(self._own(judged), protocol, self.prompter, self.id, kept)

    def _encode(self, prompts: Prompts, room: int = 0) -> list[list[int]]:
        listed = [] if isinstance(prompts, str) else as_list(prompts, "prompts")
        if not listed or isinstance(listed[0], Mapping):
            raise InputError("Give a list of one or more prompts, each a string or a chat.")
        is_one_prompt = isinstance(listed[0], Integral)
        return [self.prompter.encode(one, room) for one in ([listed] if is_one_prompt else listed)]

    def _token_ids(self, ids: Checked[Iterable[int]]) -> list[int]:
        return self._in_vocabulary(as_ints(ids, "token ids"))

    def _in_vocabulary(self, ids: list[int]) -> list[int]:
        if ids and not 0 <= min(ids) <= max(ids) < self.model.cfg.d_vocab:
            raise InputError(
                f"A token id is outside the model's range, 0 to {self.model.cfg.d_vocab - 1}. "
                "Use the tokenizer that was saved with the weights."
            )
        return ids

    def _requests(self, prompts: list[list[int]], seed: Seeds = 0) -> list[Request]:
        seeds = as_ints(seed, "seeds")
        if not isinstance(plain(seed), Iterable):
            seeds *= len(prompts)
        if len(seeds) != len(prompts) or min(seeds, default=0) < 0:
            raise InputError("Give one seed, or one for each prompt, and none below zero.")
        edits = self._edits.for_prompts(len(prompts))
        checked = map(self._in_vocabulary, prompts)
        return [Request(*parts) for parts in zip(checked, edits, seeds, strict=True)]

    def _decoding(
        self, limit: Checked[int], temperature: Checked[float], ids: VerdictIds | None = None
    ) -> Decoding:
        try:
            ids = ids or self.prompter.verdict_ids(Protocol().answer_words)
        except InputError:  # plain generation needs no verdicts: its margins are then NaN
            ids = ([], [])
        return Decoding(
            as_int(limit, "max_new_tokens", least=1),
            as_float(temperature, "temperature"),
            self.prompter.stop_ids,
            ids,
        )

    def _read_statements(
        self,
        requests: list[Request],
        layers: Layers,
        summarise: Callable[[Tensor], dict[str, Tensor]],
    ) -> dict[str, Any]:
        """A record's fields: the last states, and a summary of the log-probabilities after them."""
        kept = self.id.check_layers(layers)
        needed = list(dict.fromkeys([*kept, self.engine.last_layer]))
        states = torch.cat(self.engine.read(requests, needed))
        parts = []
        for final in states[:, needed.index(self.engine.last_layer)].split(LOGIT_ROWS_AT_ONCE):
            logits = self.engine.head.exact(final)
            check_finite(logits)
            parts.append(summarise(logits.log_softmax(dim=-1)))
        summary = {name: torch.cat([part[name].cpu() for part in parts]) for name in parts[0]}
        resid = states[:, : len(kept)].contiguous()
        return {"model": self.id, "layers": kept, "resid": resid, **summary}


def _checked(statements: Statements) -> list[Statement]:
    listed = as_list(statements, "statements")
    if not listed or not all(isinstance(item, Statement) for item in listed):
        raise InputError("Give a list of one or more `interp.Statement`s.")
    return listed
