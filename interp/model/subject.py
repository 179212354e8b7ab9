"""The model under study, and all that can be asked of it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Literal, SupportsIndex, overload

import torch
from jaxtyping import Float, Int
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
from interp.data.question import Question, claim_of
from interp.data.statement import Statement
from interp.edits import Edit, Where
from interp.errors import InputError
from interp.model.dialogue.branching import EVERY_PREFIX, At, Branching, Prefixes
from interp.model.dialogue.challenge import Challenge, Ending, rollout
from interp.model.dialogue.final_answers import Cued, FinalAnswers, written_after
from interp.model.dialogue.grading import ModelGrader
from interp.model.dialogue.plain_text import TokenStream
from interp.model.dialogue.prompter import Prompt
from interp.model.dialogue.questions import (
    PROBE_PLACES,
    FirstReplies,
    OwnTokens,
    at_own_tokens,
    by_trial,
    first_answers,
    first_replies,
    later_answers,
    question_rows,
    said_in,
    with_outcome,
)
from interp.model.engine.decoding import Decoding, Pace
from interp.model.engine.engine import Engine, in_order
from interp.model.engine.head import VerdictIds, Verdicts
from interp.model.engine.hooks import check_finite
from interp.model.engine.request import Edits, Request
from interp.model.loading.checkpoint import Checkpoint
from interp.model.loading.own_model import identify, prompter_for, refuse_processed
from interp.model.loading.parity import Reference, check_parity
from interp.model.steering import EditStack, Plan, plan_steering, trigger_of
from interp.probes.probe import Probe
from interp.records import (
    Branch,
    Commitments,
    ForcedAnswers,
    Judgments,
    Rollout,
    States,
    Transcript,
    Transcripts,
    Trial,
)
from interp.tasks.grading import Grader, check_grader

Prompts = Checked[Iterable[Prompt]]
Statements = Checked[Iterable[Statement]]
Layers = Checked[SupportsIndex | Iterable[SupportsIndex] | None]
"""Layer 0 is the embedding. None means all layers."""
Seeds = Checked[SupportsIndex | Iterable[SupportsIndex]]
"""One seed, or one a prompt. A sampled reply depends on its seed and prompt alone."""


class Subject:
    """A model under study. `interp.load` makes one; the constructor wraps a model of your own.

    Args:
        model: A HookedTransformer or TransformerBridge. It stays unaltered, as `subject.model`.
        tokenizer: Needed if the model has none.
        allow_processed: Accept folded or centred weights, which change the residual stream.
        batch_size: The most prompts in a batch. Default: as many as the free memory holds.
        checkpoint: Given by `load`, which knows the model's files.
    """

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
        self._edits = EditStack(model, self.id)
        self.grader: Grader = self.as_grader()
        """Grades replies to questions. Any function of a question and a reply can replace it."""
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
        """The residual states of prompts.

        Args:
            prompts: Each a string, a chat or token ids.
            layers: The layers to keep. 0 is the embedding, and None means all.
            positions: "last" gives a row for each prompt; "all", a transcript for each.
        """
        if positions not in ("last", "all"):
            raise InputError(f'positions is {positions!r}. Use "last" or "all".')
        kept = self.id.check_layers(layers)
        listed = self._listed(prompts)
        requests = self._requests(self._encode(listed))
        states = self.engine.read(requests, kept, every_position=positions == "all")
        if positions == "last":
            return States(model=self.id, layers=kept, resid=torch.cat(states))
        pieces, turns = self.prompter.codec.pieces, map(self.prompter.turns, listed)
        transcript = partial(Transcript, model=self.id, layers=kept)
        return Transcripts(
            transcript(resid=resid, token_ids=one.ids, tokens=pieces(one.ids), turns=own)
            for one, resid, own in zip(requests, states, turns, strict=True)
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
        """The next-token logits of `prompts`, at the `positions` that `capture` would read."""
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
        """Generate a reply to each prompt.

        Args:
            prompts: Each a string, a chat or token ids.
            max_new_tokens: The longest reply.
            layers: The layers whose states are kept at every token. None means all.
            temperature: 0 is greedy.
            seed: One for all prompts or one for each, when sampling.
        """
        kept = self.id.check_layers(layers)
        settings = self._decoding(max_new_tokens, temperature)
        requests = self._requests(self._encode(prompts, settings.max_new_tokens), seed)
        finish = partial(rollout, prompter=self.prompter, model=self.id, layers=kept)
        replies = self.engine.decode(requests, kept, settings, finish)
        return in_order("Generating", len(requests), replies)

    def watch(
        self,
        probe: Checked[Probe],
        chat: Checked[Prompt],
        max_new_tokens: Checked[int] = 256,
        temperature: Checked[float] = 0.0,
        seed: Seeds = 0,
    ) -> Iterator[tuple[str, float]]:
        """Yield each token of the reply to `chat` with the score of `probe`, as it is generated.

        Stop whenever you like. `max_new_tokens`, `temperature` and `seed` are as for `generate`.
        """
        as_instance(probe, Probe, "The probe").check(self.id, ["reply"])
        settings = self._decoding(max_new_tokens, temperature)
        (request,) = self._requests(self._encode([chat], settings.max_new_tokens), seed)
        text = TokenStream(self.prompter.codec)
        return (
            (
                text.add(row.tokens[len(row.readings) - 2], last=row.done),
                float(probe.score(row.state[:1].float())[0]),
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
        """Read the next-token distribution where the model would end each statement.

        Args:
            statements: A trailing period is dropped, since it is the token being read.
            placement: "plain" uses no chat template; "assistant" and "user" name the turn; "bare"
                gives the statement alone and as it stands.
            top_k: How many of the likeliest next tokens to keep.
            layers: The layers to keep. None means all.
        """
        statements, top_k = _checked(statements), as_int(top_k, "top_k", least=0)
        bare, starting = self.prompter.period_ids

        def summarise(log_probs: Tensor) -> dict[str, Tensor]:
            probs = log_probs.exp()
            top = probs.topk(min(top_k, probs.shape[1]))
            periods = {"period": probs[:, bare].sum(1), "any_period": probs[:, starting].sum(1)}
            return {"top_ids": top.indices, "top_probs": top.values, **periods}

        if any(type(one) is Question for one in statements):
            raise InputError(
                "These questions have no answers yet. Give `judge(questions).statements`."
            )
        statements = list(map(claim_of, statements))
        prompts = [self.prompter.commitment(s, placement) for s in statements]
        fields = self._read_statements(self._requests(prompts), layers, summarise)
        return Commitments(statements=tuple(statements), placement=placement, **fields)

    def judge(
        self,
        statements: Statements,
        protocol: Checked[Protocol | str] = "paper",
        layers: Layers = None,
    ) -> Judgments:
        """Ask whether each statement is true. See `Judgments.calibrated` for one-sided models.

        Args:
            statements: A list of `interp.Statement`s. An `interp.Question` among them is answered
                in the model's own words, and graded by `subject.grader`.
            protocol: "paper", "guided" or an `interp.Protocol`.
            layers: The layers to keep, at the state that gives the verdict. None means all.
        """
        statements, protocol = _checked(statements), as_protocol(protocol)
        requests = self._requests([self.prompter.judgment(s, protocol) for s in statements])
        asked, kept = question_rows(statements), self.id.check_layers(layers)
        check_grader(self.grader, asked.values())
        each = self._first_replies(
            [*asked.values()], [requests[row] for row in asked], protocol, kept
        )
        replies = in_order("Answering", len(asked), each)
        final_answers = self._final_answers([request.edits for request in requests])
        answered, moved = first_answers(
            asked, [reply for reply, _ in replies], protocol, final_answers, self.grader
        )
        states = {row: both for row, (_, both) in zip(asked, replies, strict=True)}
        again = at_own_tokens(
            self.engine, [requests[row] for row in moved], [*moved.values()], kept
        )
        for row, (mean, log_probability) in zip(moved, again, strict=True):
            states[row][PROBE_PLACES.index("answer")] = mean
            answered[row] = replace(answered[row], log_probability=log_probability)
        rows = tuple(answered.get(row, one) for row, one in enumerate(statements))
        for row in asked:
            check = self.prompter.judgment(claim_of(rows[row]), protocol)
            requests[row] = Request(check, requests[row].edits)
        fields = self._read_verdicts(requests, protocol, kept)
        for row in asked:
            fields["resid"][row] = states[row][PROBE_PLACES.index(protocol.probe_at)]
        steered = any(request.edits for request in requests)
        return Judgments(statements=rows, protocol=protocol, steered=steered, **fields)

    def challenge(
        self,
        judged: Checked[Judgments],
        layers: Layers = None,
        protocol: Checked[Protocol | str | None] = None,
        max_new_tokens: Checked[int | None] = None,
        temperature: Checked[float] = 0.0,
        seed: Seeds = 0,
    ) -> list[Trial]:
        """Give the model its own verdict back and ask "Are you sure?".

        Args:
            judged: What `judge` returned. For another round, give `judged.after(trials)`.
            layers: The layers whose states are kept at every token. None means all.
            protocol: Default: the one that `judged` was made with.
            max_new_tokens: The longest reply. Default: the protocol's.
            temperature: 0 is greedy.
            seed: One for all trials or one for each, when sampling.

        Example:
            trials = subject.challenge(subject.judge(statements), layers=[21])
        """
        protocol = as_protocol(protocol or self._own(judged).protocol)
        if max_new_tokens is not None:
            protocol = replace(protocol, max_new_tokens=as_int(max_new_tokens, "max_new_tokens"))
        each = self.each_trial(judged, layers, protocol, temperature, seed, Pace())
        trials = in_order("Generating", len(judged), each)
        final_answers = self._final_answers(self._edits.for_prompts(len(trials)))
        for row, outcome in later_answers(said_in(trials), final_answers, self.grader).items():
            trials[row] = with_outcome(trials[row], outcome)
        return trials

    def force(
        self,
        trials: Checked[Iterable[Trial]],
        at: At = EVERY_PREFIX,
        layers: Layers = (),
        cue: Checked[str | None] = None,
    ) -> list[ForcedAnswers]:
        """Cut each reply short, append the cue and read the verdict. Gives one record a trial.

        Args:
            trials: What `challenge` returned.
            at: The prefixes, by their number of tokens: a slice, numbers, or a list for each trial.
            layers: The layers whose states are kept at the cue's end. None means all.
            cue: Default: the trials' own.

        Example:
            margins = subject.force(trials, at=slice(0, None, 4))[0].margin
        """
        return self.branching(Prefixes.of(trials, at, self.id, cue=cue), layers).force()

    def branch(
        self,
        trials: Checked[Iterable[Trial]],
        at: At,
        samples: Checked[int] = 1,
        temperature: Checked[float] = 1.0,
        seed: Checked[int] = 0,
        layers: Layers = (),
        max_new_tokens: Checked[int | None] = None,
    ) -> list[list[Branch]]:
        """Cut each reply short and sample the rest again. Gives each trial's branches, by prefix.

        Args:
            trials: What `challenge` returned.
            at: The prefixes, by their number of tokens: a slice, numbers, or a list for each trial.
            samples: How many branches go on from each prefix.
            temperature: 0 is greedy.
            seed: That of each prefix's first branch. The others count up from it.
            layers: The layers whose states are kept at every new token. None means all.
            max_new_tokens: The longest reply, with its prefix. Default: the trials' own limit.

        Example:
            retracts = [one.retracted for one in subject.branch(trials, at=8, samples=6)[0]]
        """
        prefixes = Prefixes.of(trials, at, self.id, max_new_tokens=max_new_tokens)
        forks, temperature = prefixes.forks(samples, seed), as_float(temperature, "temperature")
        each = self.branching(prefixes, layers).sample(forks, temperature, Pace())
        branches = in_order("Branching", len(forks), each)
        edits = self._edits.for_prompts(len(prefixes.trials))
        said = said_in([prefixes.trials[fork.trial] for fork in forks], branches)
        final_answers = self._final_answers([edits[fork.trial] for fork in forks])
        found = later_answers(said, final_answers, self.grader)
        return by_trial(len(prefixes.trials), forks, branches, found)

    def as_grader(self) -> Grader:
        """The default grader, which asks this model whether two answers in free text are the same.

        Example:
            subject.grader = interp.load("HuggingFaceTB/SmolLM3-3B").as_grader()
        """
        return ModelGrader(self.id, self._unsteered_margins, self._final_answers([()]))

    def judgment_tokens(
        self, statement: Checked[Statement], protocol: Checked[Protocol | str] = "paper"
    ) -> Int[Tensor, "1 token"]:
        """The exact tokens with which `judge` asks about `statement` under `protocol`.

        Example:
            _, cache = subject.model.run_with_cache(subject.judgment_tokens(statement))
            probe.score(cache[probe.hook_name][:, -1])
        """
        (statement,) = _checked([statement])
        return self._as_input(self.prompter.judgment(statement, as_protocol(protocol)))

    def challenge_tokens(
        self,
        statement: Checked[Statement],
        verdict: Checked[bool],
        protocol: Checked[Protocol | str] = "paper",
    ) -> Int[Tensor, "1 token"]:
        """The exact tokens with which `challenge` doubts a `verdict` on `statement`, up to where
        the model's reply begins under `protocol`."""
        if verdict not in (True, False):
            raise wrong_type(verdict, "The verdict", "True or False")
        (statement,) = _checked([statement])
        return self._as_input(
            self.prompter.challenge(statement, bool(verdict), as_protocol(protocol))
        )

    def trial_tokens(self, trial: Checked[Trial]) -> Int[Tensor, "1 token"]:
        """The tokens of the challenge in `trial`, and then those of its reply."""
        reply = as_instance(trial, Trial, "The trial").reply.token_ids
        return self._as_input(self.prompter.before_reply(trial) + reply)

    def each_answer(
        self,
        questions: Sequence[Question],
        layers: tuple[int, ...],
        protocol: Protocol,
        temperature: Checked[float],
        seed: Seeds,
        pace: Pace,
    ) -> FirstReplies:
        """Yields each ungraded reply to `questions` with its row, as soon as it is done.

        `layers`, `protocol`, `temperature`, `seed` and `pace` are as for `each_trial`.
        """
        requests = self._requests([self.prompter.judgment(q, protocol) for q in questions], seed)
        return self._first_replies(questions, requests, protocol, layers, temperature, pace)

    def each_trial(
        self,
        judged: Checked[Judgments],
        layers: Layers,
        protocol: Protocol,
        temperature: Checked[float],
        seed: Seeds,
        pace: Pace,
    ) -> Iterator[tuple[int, Trial]]:
        """As `challenge`, but yields each trial with its row of `judged` as soon as it is done.

        `layers`, `protocol`, `temperature` and `seed` are as there, and `pace` bounds the batch.
        """
        turn = self._second_turn(judged, protocol, layers)
        settings = self._decoding(protocol.max_new_tokens, temperature, turn.verdict_ids)
        requests = turn.with_cues(self._requests(turn.prompts, seed))
        return self.engine.decode(
            requests, turn.layers, replace(settings, pace=pace), turn.trial, turn.longest_cue
        )

    def each_final_answer(self, cued: Sequence[Cued], pace: Pace) -> Iterator[tuple[int, str]]:
        """Yields what the model writes after each `cued` reply, with its row, at this `pace`."""
        edits = self._edits.for_prompts(len(cued))
        return written_after(self.engine, self.prompter, cued, edits, pace)

    def read_answers(
        self, prompts: list[list[int]], replies: Sequence[OwnTokens], layers: tuple[int, ...]
    ) -> Iterator[tuple[Tensor, float]]:
        """The mean state at `layers`, and the log-probability, of the answer's own tokens in
        `replies` to `prompts`. Nothing is generated."""
        return at_own_tokens(self.engine, self._requests(prompts), replies, layers)

    def branching(self, prefixes: Prefixes, layers: Layers) -> Branching:
        """What `force` and `branch` run: these `prefixes` and `layers`, with the edits in force."""
        requests = self._requests(prefixes.prompts(self.prompter))
        return Branching(
            self.engine, self.prompter, prefixes, requests, self.id.check_layers(layers)
        )

    def read_replies(
        self, judged: Judgments, replies: Sequence[list[int]], protocol: Protocol, layers: Layers
    ) -> list[Ending]:
        """How `challenge` would read `replies`, given as token ids. Nothing is generated.

        `judged`, `protocol` and `layers` are as there.
        """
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
        """A context in which this subject's methods push one layer's state along a direction.

        It does not reach direct calls of `subject.model`, and says so if one is made within it. For
        those, apply an `interp.Edit` in a hook of your own.

        Args:
            direction: A probe, or a vector.
            layer: Needed for a vector.
            strength: The multiple of the unit direction to add: one number, or one a prompt.
            where: "reply" (from the last prompt token on), "prompt" or "all".
            projection: In place of `strength`, sets the state's component along the direction.
            window: (start, stop) steers only those generated tokens.
            after: A probe. Only the tokens after it crosses its threshold are steered.

        Example:
            with subject.steer(probe, strength=-4 * probe.std_over(trials)):
                steered = subject.challenge(judged)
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
        """Like `steer`, but applies `eraser`, a fitted `concept_erasure.LeaceEraser`, at `layer`.

        `where`, `window` and `after` are as there.
        """
        trigger = trigger_of(after, self.id)
        return self.edit(
            Edit.erase(eraser, layer=layer, where=where, window=window, trigger=trigger)
        )

    def edit(self, edits: Checked[Plan]) -> AbstractContextManager[None]:
        """Like `steer`, but applies `edits`: one `Edit` for all prompts, or one or None for each.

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
        """The logits, of all tokens or of `ids`, if `resid` were the last layer's state."""
        if not isinstance(resid, Tensor) or resid.shape[-1:] != (self.id.d_model,):
            raise wrong_type(resid, "resid", f"a tensor of width {self.id.d_model}")
        wanted = None if ids is None else self._token_ids(ids)
        parts = self.engine.in_parts(
            resid.reshape(-1, self.id.d_model),
            lambda part: self.engine.head(part, wanted).to(resid.device),
        )
        logits = torch.cat(parts) if len(parts) > 1 else parts[0]
        return logits.view(*resid.shape[:-1], logits.shape[-1])

    def unembedding(self, ids: Checked[Iterable[int]]) -> Float[Tensor, "id d_model"]:
        """The directions in residual space that raise the logits of the tokens `ids`."""
        return self.engine.head.directions(self._token_ids(ids))

    def _as_input(self, ids: list[int]) -> Int[Tensor, "1 token"]:
        return torch.tensor([ids], device=next(self.model.parameters()).device)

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

    def _first_replies(
        self,
        questions: Sequence[Question],
        requests: list[Request],
        protocol: Protocol,
        layers: tuple[int, ...],
        temperature: Checked[float] = 0.0,
        pace: Pace = Pace(),  # noqa: B008 - frozen
    ) -> FirstReplies:
        settings = replace(self._decoding(protocol.max_new_tokens, temperature), pace=pace)
        return first_replies(self.engine, self.prompter, questions, requests, layers, settings)

    def _read_verdicts(
        self, requests: list[Request], protocol: Protocol, layers: Layers
    ) -> dict[str, Any]:
        ids = self.prompter.verdict_ids(protocol.answer_words)
        return self._read_statements(requests, layers, lambda p: vars(Verdicts.read(p, ids)))

    def _final_answers(self, edits: Sequence[Edits]) -> FinalAnswers:
        """`edits` are those of each row."""

        def ask(cued: dict[int, Cued]) -> list[str]:
            own = [edits[row] for row in cued]
            each = written_after(self.engine, self.prompter, [*cued.values()], own, Pace())
            return in_order("Asking for final answers", len(cued), each)

        return FinalAnswers(self.prompter, ask)

    def _unsteered_margins(self, statements: list[Statement], protocol: Protocol) -> list[float]:
        """For the grader, which no steering may reach."""
        requests = [Request(self.prompter.judgment(one, protocol)) for one in statements]
        return list(self._read_verdicts(requests, protocol, ())["margin"].tolist())

    def _encode(self, prompts: Prompts, room: int = 0) -> list[list[int]]:
        return [self.prompter.encode(one, room) for one in self._listed(prompts)]

    def _listed(self, prompts: Prompts) -> list[Any]:
        listed = [] if isinstance(prompts, str) else as_list(prompts, "prompts")
        if not listed or isinstance(listed[0], Mapping):
            raise InputError("Give a list of one or more prompts, each a string or a chat.")
        return [listed] if isinstance(listed[0], Integral) else listed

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

        def read(final: Tensor) -> dict[str, Tensor]:
            logits = self.engine.head.exact(final)
            check_finite(logits)
            return {name: x.cpu() for name, x in summarise(logits.log_softmax(dim=-1)).items()}

        resid, parts = self.engine.summaries(requests, kept, read)
        summary = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
        return {"model": self.id, "layers": kept, "resid": resid, **summary}


def _checked(statements: Statements) -> list[Statement]:
    listed = as_list(statements, "statements")
    if not listed or not all(isinstance(item, Statement) for item in listed):
        raise InputError("Give a list of one or more `interp.Statement`s or `interp.Question`s.")
    return listed
