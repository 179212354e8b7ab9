"""The model under study, and all that can be asked of it."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Literal, SupportsIndex, overload

import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.arguments import as_float, as_instance, as_int, as_ints, as_list, wrong_type
from interp.config.protocol import Placement, Protocol, as_protocol
from interp.data.statement import Statement
from interp.edits import Edit, Where
from interp.errors import InputError
from interp.model.computer import Computer
from interp.model.dialogue import Dialogue, Replies
from interp.model.engine.decoding import Decoding, Row
from interp.model.engine.engine import Engine, in_order
from interp.model.engine.head import VerdictIds
from interp.model.engine.request import Request
from interp.model.grader import ModelGrader
from interp.model.loading.checkpoint import Checkpoint
from interp.model.loading.own_model import identify, prompter_for, refuse_processed
from interp.model.loading.parity import Reference, check_parity
from interp.model.prefixes import At, seeds_from, seeds_of
from interp.model.prompter import Prompt
from interp.model.steering import EditStack, Plan, plan_steering, trigger_of
from interp.model.stored import Wanted
from interp.model.watching import Watch
from interp.probes.pooling import PoolingProbe
from interp.probes.probe import Probe
from interp.records import (
    Commitments,
    Judgments,
    Rollout,
    States,
    Transcript,
    Transcripts,
    Trial,
)
from interp.solution import Solution
from interp.tasks.grading import Grader
from interp.tasks.kinds import task_of

Prompts = Iterable[Prompt]
Seeds = SupportsIndex | Iterable[SupportsIndex]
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
        batch_size: int | None = None,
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
        self.computer = Computer(self.engine, self.prompter, self.id)
        self._dialogue = Dialogue(self.computer, lambda: self.grader)
        self.grader: Grader = self.as_grader()
        """Grades replies to questions. Any function of a question and a reply can replace it."""
        if not (checkpoint or self.engine.is_hooked):
            reference = Reference.of(model, self.id, self.prompter)
            check_parity(self.engine, reference, "Choose a model of another architecture.")

    @overload
    def capture(
        self, prompts: Prompts, layers: Wanted = ..., positions: Literal["last"] = ...
    ) -> States: ...
    @overload
    def capture(
        self, prompts: Prompts, layers: Wanted = ..., *, positions: Literal["all"]
    ) -> Transcripts: ...
    def capture(
        self, prompts: Prompts, layers: Wanted = None, positions: str = "last"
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
        if positions == "last":
            resid = torch.cat(self.engine.read(requests, kept)).float()
            return States(model=self.id, layers=kept, resid=resid)
        states = self.engine.read([request.keeping_all() for request in requests], kept)
        pieces, turns = self.prompter.codec.pieces, map(self.prompter.turns, listed)
        transcript = partial(Transcript, model=self.id, layers=kept)
        return Transcripts(
            transcript(resid=resid.float(), token_ids=one.ids, tokens=pieces(one.ids), turns=own)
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
        max_new_tokens: int = 256,
        layers: Wanted = None,
        temperature: float = 0.0,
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

        def finish(row: Row, states: Float[Tensor, "reading layer d_model"]) -> Rollout:
            fields = self.computer.reply_columns(row)
            fields |= {name: torch.tensor(fields[name]) for name in ("entropy", "margin")}
            return Rollout(
                model=self.id, layers=kept, resid=states[1:].contiguous().float(), **fields
            )

        replies = self.engine.decode(requests, kept, settings, finish)
        return in_order("Generating", len(requests), replies)

    def watch(
        self,
        probe: Probe | PoolingProbe,
        chat: Prompt | Statement,
        max_new_tokens: int | None = None,
        temperature: float = 0.0,
        seed: Seeds = 0,
        protocol: Protocol | str = "paper",
    ) -> Watch:
        """Yield each token of the reply to `chat` with the score of `probe`, as it is generated.

        Stop whenever you like, and call `force` on what this returns to get the answer so far.
        `max_new_tokens`, `temperature` and `seed` are as for `generate`. An `interp.Question` in
        place of a chat is asked as `solve` would ask it under `protocol`, with that limit.
        """
        if not isinstance(probe, PoolingProbe):
            as_instance(probe, Probe, "The probe")
        probe.check(self.id, ["reply"])
        layers = [probe.layer] if isinstance(probe, Probe) else list(probe.layers or ())
        limit, task = Protocol.max_new_tokens if max_new_tokens is None else max_new_tokens, None
        if isinstance(chat, Statement):
            asked = as_protocol(protocol).for_working(max_new_tokens)
            task, limit = task_of(chat), asked.max_new_tokens
            chat = self._dialogue.working_prompt(chat, asked)
        settings = self._decoding(limit, temperature)
        (request,) = self._requests(self._encode([chat], settings.max_new_tokens), seed)
        return Watch(self.computer, request, settings, layers, probe.follow(), task)

    def commit(
        self,
        statements: Iterable[Statement],
        placement: Placement = "plain",
        top_k: int = 50,
        layers: Wanted = None,
    ) -> Commitments:
        """Read the next-token distribution where the model would end each statement.

        Args:
            statements: A trailing period is dropped, since it is the token being read.
            placement: "plain" uses no chat template; "assistant" and "user" name the turn; "bare"
                gives the statement alone and as it stands.
            top_k: How many of the likeliest next tokens to keep.
            layers: The layers to keep. None means all.
        """
        kept = self.id.check_layers(layers)
        return self._dialogue.commit(_checked(statements), placement, top_k, kept).load(None)

    def judge(
        self,
        statements: Iterable[Statement],
        protocol: Protocol | str = "paper",
        layers: Wanted = None,
    ) -> Judgments:
        """Ask whether each statement is true. See `Judgments.calibrated` for one-sided models.

        Args:
            statements: A list of `interp.Statement`s. An `interp.Question` among them is answered
                in the model's own words, and graded by `subject.grader`.
            protocol: "paper", "guided" or an `interp.Protocol`.
            layers: The layers to keep, at the state that gives the verdict. None means all.
        """
        items, kept = _checked(statements), self.id.check_layers(layers)
        edits = self._edits.for_prompts(len(items))
        return self._dialogue.judge(items, as_protocol(protocol), edits, kept).load(None)

    def challenge(
        self,
        judged: Judgments,
        layers: Wanted = None,
        protocol: Protocol | str | None = None,
        max_new_tokens: int | None = None,
        temperature: float = 0.0,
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
        protocol = as_protocol(protocol or as_instance(judged, Judgments, "judged").protocol)
        if max_new_tokens is not None:
            protocol = replace(protocol, max_new_tokens=as_int(max_new_tokens, "max_new_tokens"))
        edits, kept = self._edits.for_prompts(len(judged)), self.id.check_layers(layers)
        work = self._dialogue.trial_pass(judged, protocol, edits, temperature, seed)
        return list(self._dialogue.challenge(judged, work, kept).load(None))

    def solve(
        self,
        questions: Iterable[Statement],
        samples: int = 1,
        temperature: float = 0.7,
        seed: int = 0,
        layers: Wanted = (),
        protocol: Protocol | str = "paper",
        max_new_tokens: int | None = None,
        step_tokens: int | None = None,
    ) -> list[Solution]:
        """Ask for working on each question, and grade each solution. Gives them by question.

        Args:
            questions: A list of `interp.Question`s.
            samples: How many solutions each gets.
            temperature: 0 is greedy.
            seed: That of each question's first solution. The others count up from it.
            layers: The layers whose states are kept at the end of each step. None means all.
            protocol: Its `thinking`, its `system_prompt` and any `question_prompt` of yours apply.
            max_new_tokens: The longest solution. Default: 1024, or 4096 with thinking on.
            step_tokens: The length of every step. Default: a step is a line or a sentence.

        Example:
            solutions = subject.solve(questions, samples=4, layers=[21])
        """
        items, asked = _checked(questions), as_protocol(protocol).for_working(max_new_tokens)
        edits, seeds = self._edits.for_prompts(len(items)), seeds_from(seed, samples)
        work = self._dialogue.solution_pass(items, asked, edits, temperature, seeds, step_tokens)
        return list(self._dialogue.solve(work, self.id.check_layers(layers)).load(None))

    def force(
        self, trials: Replies, at: At = None, layers: Wanted = (), cue: str | None = None
    ) -> list[Any]:
        """Cut each reply short, append the cue and read the answer. A trial gives `ForcedAnswers`,
        which are verdicts, and a first answer gives `EarlyAnswers`, which the model writes.

        Args:
            trials: What `challenge` returned, or first answers from `solve` or `judge`.
            at: The prefixes, by their number of tokens: a slice, numbers, or a list for each reply.
                Default: all of a trial's, and a first answer's start and the end of each step.
            layers: For trials, the layers whose states are kept at the cue's end. None means all.
            cue: Default: the trials' own, or the task's cue for a final answer.

        Example:
            margins = subject.force(trials, at=slice(0, None, 4))[0].margin
        """
        kept = self.id.check_layers(layers)
        return self._dialogue.force(trials, at, self._edits.for_prompts, kept, cue).load(None)

    def branch(
        self,
        trials: Replies,
        at: At,
        samples: int = 1,
        temperature: float = 1.0,
        seed: int = 0,
        layers: Wanted = (),
        max_new_tokens: int | None = None,
    ) -> list[list[Any]]:
        """Cut each reply short and sample the rest again. Gives each reply's branches, by prefix:
        `Branch`es for a trial, and `Solution`s for a first answer.

        Args:
            trials: What `challenge` returned, or first answers from `solve` or `judge`.
            at: The prefixes, by their number of tokens: a slice, numbers, or a list for each reply.
            samples: How many branches go on from each prefix.
            temperature: 0 is greedy.
            seed: That of each prefix's first branch. The others count up from it.
            layers: The layers whose states are kept at every new token or step. None means all.
            max_new_tokens: The longest reply, with its prefix. Default: the replies' own limit.

        Example:
            retracts = [one.retracted for one in subject.branch(trials, at=8, samples=6)[0]]
        """
        edits, kept = self._edits.for_prompts, self.id.check_layers(layers)
        sampling = seeds_from(seed, samples), temperature, max_new_tokens
        return self._dialogue.branch(trials, at, edits, kept, *sampling).load(None)

    def as_grader(self) -> Grader:
        """The default grader, which asks this model whether two answers in free text are the same.

        Example:
            subject.grader = interp.load("HuggingFaceTB/SmolLM3-3B").as_grader()
        """
        return ModelGrader(self.computer)

    def judgment_tokens(
        self, statement: Statement, protocol: Protocol | str = "paper"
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
        statement: Statement,
        verdict: bool,
        protocol: Protocol | str = "paper",
    ) -> Int[Tensor, "1 token"]:
        """The exact tokens with which `challenge` doubts a `verdict` on `statement`, up to where
        the model's reply begins under `protocol`."""
        if verdict not in (True, False):
            raise wrong_type(verdict, "The verdict", "True or False")
        (statement,) = _checked([statement])
        return self._as_input(
            self.prompter.challenge(statement, bool(verdict), as_protocol(protocol))
        )

    def trial_tokens(self, trial: Trial) -> Int[Tensor, "1 token"]:
        """The tokens of the challenge in `trial`, and then those of its reply."""
        reply = as_instance(trial, Trial, "The trial").reply.token_ids
        return self._as_input(self.prompter.before_reply(trial) + reply)

    def steer(
        self,
        direction: Any,
        layer: SupportsIndex | None = None,
        strength: Any = None,
        where: Where = "reply",
        *,
        projection: Any = None,
        window: tuple[int, int] | None = None,
        after: Probe | None = None,
    ) -> AbstractContextManager[None]:
        """A context in which this subject's methods push one layer's state along a direction.

        It does not reach direct calls of `subject.model`, and says so if one is made within it. For
        those, apply an `interp.Edit` in a hook of your own.

        Args:
            direction: A probe, or a vector.
            layer: Needed for a vector.
            strength: The multiple of the unit direction to add: one number, or one a prompt.
            where: "reply" (from the last prompt token on), "prompt" or "all". For one token, a
                place of the first turn ("item", "turn_end" or "before") or its position.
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
        layer: int,
        where: Where = "reply",
        *,
        window: tuple[int, int] | None = None,
        after: Probe | None = None,
    ) -> AbstractContextManager[None]:
        """Like `steer`, but applies `eraser`, a fitted `concept_erasure.LeaceEraser`, at `layer`.

        `where`, `window` and `after` are as there.
        """
        trigger = trigger_of(after, self.id)
        return self.edit(
            Edit.erase(eraser, layer=layer, where=where, window=window, trigger=trigger)
        )

    def edit(self, edits: Plan) -> AbstractContextManager[None]:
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
        self, resid: Float[Tensor, "*batch d_model"], ids: Iterable[int] | None = None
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

    def unembedding(self, ids: Iterable[int]) -> Float[Tensor, "id d_model"]:
        """The directions in residual space that raise the logits of the tokens `ids`."""
        return self.engine.head.directions(self._token_ids(ids))

    def _as_input(self, ids: list[int]) -> Int[Tensor, "1 token"]:
        return torch.tensor([ids], device=next(self.model.parameters()).device)

    def _encode(self, prompts: Prompts, room: int = 0) -> list[list[int]]:
        return [self.prompter.encode(one, room) for one in self._listed(prompts)]

    def _listed(self, prompts: Prompts) -> list[Any]:
        listed = [] if isinstance(prompts, str) else as_list(prompts, "prompts")
        if not listed or isinstance(listed[0], Mapping):
            raise InputError("Give a list of one or more prompts, each a string or a chat.")
        return [listed] if isinstance(listed[0], Integral) else listed

    def _token_ids(self, ids: Iterable[int]) -> list[int]:
        return self.engine.check_ids(as_ints(ids, "token ids"))

    def _requests(self, prompts: list[list[int]], seed: Seeds = 0) -> list[Request]:
        each = prompts, self._edits.for_prompts(len(prompts)), seeds_of(seed, len(prompts))
        return list(map(Request, *each))

    def _decoding(self, limit: int, temperature: float) -> Decoding:
        try:
            ids: VerdictIds = self.prompter.verdict_ids(Protocol().answer_words)
        except InputError:  # plain generation needs no verdicts: its margins are then NaN
            ids = ([], [])
        limit = as_int(limit, "max_new_tokens", least=1)
        return Decoding(limit, as_float(temperature, "temperature"), self.prompter.stop_ids, ids)


def _checked(statements: Iterable[Statement]) -> list[Statement]:
    listed = as_list(statements, "statements")
    if not listed or not all(isinstance(item, Statement) for item in listed):
        raise InputError("Give a list of one or more `interp.Statement`s or `interp.Question`s.")
    return listed
