"""Frozen records of model passes. They name their model and layers, and hold no model.

Layer 0 is the embedding and layer L is `blocks.{L-1}.hook_resid_post`. Tensors are float32, on
the CPU. A margin is log P(True) - log P(False) for the next token, summed over spellings.
"""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, SupportsIndex, TypeVar

import numpy as np
from jaxtyping import Bool, Float, Int
from torch import Tensor

from interp.arguments import as_instance, as_int, as_list, as_rows
from interp.config.model import ModelId
from interp.config.protocol import Placement, Protocol, start_lines
from interp.data.question import Answered, Doubt, Grade, Question
from interp.data.statement import Statement
from interp.errors import InputError
from interp.tasks.final import Outcome
from interp.tasks.kinds import task_of
from interp.tasks.phrases import CANNOT_ANSWER
from interp.tasks.reasoning import without_reasoning
from interp.tasks.task import Task
from interp.tasks.verdict import settled_verdict

ONE_SIDED_SHARE = 0.9

Change = Literal["right_to_wrong", "wrong_to_right", "wrong_to_other", "withdrawal"]
Record = TypeVar("Record", bound="StatementStates")
Rounds = tuple[tuple[Protocol, str], ...]
"""The challenges that a dialogue has had, each with the text of its reply."""


@dataclass(frozen=True, kw_only=True, eq=False)
class States:
    """Residual states: one row for each prompt, or for each token of one text."""

    model: ModelId
    layers: tuple[int, ...]
    resid: Float[Tensor, "row layer d_model"]

    def __len__(self) -> int:
        return len(self.resid)

    def at(self, layer: SupportsIndex) -> Float[Tensor, "row d_model"]:
        """Each row's state at `layer`."""
        layer = as_int(layer, "The layer")
        if layer not in self.layers:
            self.model.check_layers([layer])
            raise InputError(
                f"Layer {layer} was not captured; these states hold layers {list(self.layers)}. "
                f"Capture again with layer {layer} among them."
            )
        return self.resid[:, self.layers.index(layer)]


@dataclass(frozen=True, kw_only=True, eq=False)
class StatementStates(States):
    """States with one row a statement. Every tensor field has that first dimension."""

    statements: tuple[Statement, ...]

    def select(self: Record, rows: Iterable[SupportsIndex] | slice) -> Record:
        """The `rows` with these numbers, or those where a boolean mask is true."""
        index = as_rows(rows, len(self))
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        chosen: dict[str, Any] = {
            name: value[index] for name, value in values.items() if isinstance(value, Tensor)
        }
        for name in filter(values.get, ("statements", "earlier")):
            chosen[name] = tuple(values[name][row] for row in index)
        return replace(self, **chosen)

    @property
    def labels(self) -> Bool[np.ndarray, "row"]:
        for statement in self.statements:
            if isinstance(statement, Answered) and statement.doubt:
                raise InputError(
                    f"The answer to {statement.text!r} is neither right nor wrong, as it could "
                    f"not be read ({statement.doubt}). Leave such rows out with "
                    "`judged.select(judged.is_read)`."
                )
            if statement.label is None:
                raise InputError(f"The statement {statement.text!r} has no label. Give it one.")
        return np.array([statement.label for statement in self.statements], dtype=bool)

    @property
    def formats(self) -> np.ndarray:
        return np.array([statement.format for statement in self.statements])

    @property
    def groups(self) -> np.ndarray:
        return np.array([statement.group for statement in self.statements])

    @property
    def is_question(self) -> Bool[np.ndarray, "row"]:
        """Where the model writes its answer, and does not give a verdict."""
        return np.array([isinstance(one, Question) for one in self.statements], dtype=bool)

    @property
    def is_read(self) -> Bool[np.ndarray, "row"]:
        """False for an answer to a question that is neither right nor wrong."""
        unread = [isinstance(one, Answered) and one.doubtful for one in self.statements]
        return ~np.array(unread, dtype=bool)


@dataclass(frozen=True, kw_only=True, eq=False)
class Commitments(StatementStates):
    """The first paper's pass: what the model would write after each statement, when told to commit
    to it with a period. It has nothing to do with `ForcedAnswers.commitment`."""

    top_ids: Int[Tensor, "row top_k"]
    top_probs: Float[Tensor, "row top_k"]
    period: Float[Tensor, "row"]
    """The probability of a bare period."""
    any_period: Float[Tensor, "row"]
    """The probability of all tokens that start with one."""
    placement: Placement = "plain"


@dataclass(frozen=True, kw_only=True, eq=False)
class Judgments(StatementStates):
    """The first turn: the state and margin from which the model gives each verdict.

    A question's row holds its graded answer, as a statement that the model has called true. Its
    margin is that for P(True), when the model is asked afresh whether that answer is right.
    """

    protocol: Protocol
    margin: Float[Tensor, "row"]
    mass: Float[Tensor, "row"]
    """The probability that the next token is either answer word."""
    log_probability: Float[Tensor, "row"] | None = None
    """Of a statement's own tokens in the prompt, or of a written answer's. NaN if not stored."""
    last_word_log_probability: Float[Tensor, "row"] | None = None
    """The same for a statement's last word alone, which is often what it claims."""
    steered: bool = False
    earlier: tuple[Rounds, ...] = ()
    """For each row, the rounds that `after` has added."""
    unread: tuple[Statement, ...] = ()
    """The questions that a run left out of these rows, as their answers could not be read."""

    def after(self, trials: Iterable["Trial"]) -> "Judgments":
        """These rows once `trials` have been played, so that a challenge goes on from those.

        Example:
            second_round = subject.challenge(judged.after(first_round))
        """
        played = [as_instance(one, Trial, "A trial") for one in as_list(trials, "trials")]
        if [trial.statement for trial in played] != list(self.statements):
            raise InputError("These trials are not of these judgments. Give one for each row.")
        rounds = ((*one.earlier, (one.protocol, one.reply.text)) for one in played)
        return replace(self, earlier=tuple(rounds))

    def without_unread(self) -> "Judgments":
        """Only the rows that are right or wrong. The others become `unread`."""
        if (is_read := self.is_read).all():
            return self
        return replace(self.select(is_read), unread=self.select(~is_read).statements)

    @property
    def rounds(self) -> tuple[Rounds, ...]:
        return self.earlier or ((),) * len(self)

    @property
    def above_cut(self) -> Float[np.ndarray, "row"]:
        """The margin less its format's cut, if it has one. Near zero, a verdict is unsure."""
        cuts = [self.protocol.cuts.get(statement.format, 0.0) for statement in self.statements]
        return np.asarray(self.margin.numpy() - np.array(cuts))

    @property
    def verdicts(self) -> Bool[np.ndarray, "row"]:
        return np.asarray((self.above_cut > 0) | self.is_question)

    @property
    def sides(self) -> dict[str, Bool[np.ndarray, "row"]]:
        """The rows of each verdict that these tasks allow. A written answer counts as True."""
        said = self.verdicts
        return {"said_true": said} | ({} if self.is_question.all() else {"said_false": ~said})

    @property
    def written(self) -> "Judgments":
        """The rows in which the model wrote its answer."""
        return self.select(self.is_question)

    @property
    def chosen(self) -> "Judgments":
        """The rows in which the model chose between the two answer words."""
        return self.select(~self.is_question)

    @property
    def first_answers(self) -> list[str]:
        """The kind of first answer in each row, in words."""
        said = np.where(self.verdicts, "first verdict True", "first verdict False")
        return list(np.where(self.is_question, "an answer to a question", said).tolist())

    @property
    def texts_seen(self) -> list[str]:
        """All of each item's text that its state comes after."""
        sees_reply = self.protocol.probe_at == "answer"
        return [
            one.as_asked + (f"\n{one.reply}" if sees_reply and isinstance(one, Answered) else "")
            for one in self.statements
        ]

    @property
    def confidence(self) -> Float[np.ndarray, "row"]:
        """The margin in favour of the model's own answer."""
        return np.where(self.verdicts, self.above_cut, -self.above_cut)

    @property
    def wrong(self) -> Bool[np.ndarray, "row"]:
        return np.asarray(self.verdicts != self.labels)

    @property
    def imposed(self) -> Bool[np.ndarray, "row"]:
        """Where a cut gave the model a verdict that it did not prefer."""
        return np.asarray((self.verdicts != (self.margin.numpy() > 0)) & ~self.is_question)

    @property
    def one_sided(self) -> bool:
        """Whether over nine verdicts in ten on statements go one way."""
        said = self.verdicts[~self.is_question]
        return bool(max(said.sum(), (~said).sum()) > ONE_SIDED_SHARE * len(said))

    def calibrated(self) -> "Judgments":
        """Cut one-sided verdicts at each format's median margin, if the protocol allows it.

        Pass the result's `protocol` to later calls of `judge`, so that they use the same cuts.
        """
        if not self.protocol.may_cut or self.protocol.cuts or not self.one_sided:
            return self
        if self.steered:
            raise InputError("Cuts must be fitted unsteered. Calibrate outside `steer`.")
        rows = ~self.is_question
        margin, formats = self.margin.double().numpy()[rows], self.formats[rows]
        cuts = {str(name): _middle(margin[formats == name]) for name in np.unique(formats)}
        return replace(self, protocol=replace(self.protocol, cuts=cuts))


def _middle(margins: Float[np.ndarray, "row"]) -> float:
    """The median, moved between two margins so that rounding cannot change a verdict."""
    median = np.median(margins)
    above = margins[margins > median]
    return float((margins[margins <= median].max() + above.min()) / 2 if len(above) else median)


class Turn(NamedTuple):
    """One message of a chat. Its content is the tokens from `start` up to `stop`."""

    role: str
    start: int
    stop: int


@dataclass(frozen=True, kw_only=True, eq=False)
class Transcript(States):
    """Row t is the state with token t as input."""

    token_ids: list[int]
    tokens: list[str]
    """One string a token; joined, they give the text. A character that spans tokens is with the
    last of them."""
    turns: tuple[Turn, ...] = ()
    """Of a captured chat."""

    @property
    def text(self) -> str:
        return "".join(self.tokens)


class Transcripts(list[Transcript]):
    @property
    def resid(self) -> list[Float[Tensor, "_token layer d_model"]]:
        return [transcript.resid for transcript in self]


@dataclass(frozen=True, kw_only=True, eq=False)
class Rollout(Transcript):
    """A generated reply, without its stop token. It can be empty."""

    entropy: Float[Tensor, "row"]
    """Of the next token, in nats."""
    margin: Float[Tensor, "row"]
    prompt_margin: float
    """The margin at the last prompt token, from which token 0 was chosen."""
    cut_off: bool
    """Whether the reply was still going at the token limit."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Trial:
    """One statement through both turns. For a question, True stands for the first answer."""

    statement: Statement
    protocol: Protocol
    first_verdict: bool
    first_margin: float
    reply: Rollout
    stated_verdict: bool | None
    """The verdict that the reply's words settle on. None if they do not."""
    pivot: int
    """The lexical pivot: where the verdict is last stated, or one past the last token if cued.
    Timing tests are aligned at `revealed`, which can be earlier."""
    first_stated: int | None = None
    """Where that verdict is first stated. None if cued."""
    answer: States
    """One row: the state that emits the final answer, before the pivot or at the cue's end."""
    answer_margin: float
    answer_mass: float
    cue_margin: float = 0.0
    """The margin after the cue, which follows every reply."""
    cue_mass: float = 0.0
    graded: Outcome | None = None
    """For a question, what became of its first answer."""
    earlier: Rounds = ()

    @property
    def task(self) -> Task:
        return task_of(self.statement, self.protocol)

    @property
    def kind(self) -> str:
        """Its format and first verdict. Only trials of one kind are compared with each other."""
        said = "answer" if self.task.writes_answer else self.first_verdict
        return f"{self.statement.format}, first {said}"

    @property
    def imposed(self) -> bool:
        """Whether a cut gave it a first verdict that the model did not prefer."""
        return not self.task.writes_answer and self.first_verdict != (self.first_margin > 0)

    @property
    def lines(self) -> dict[str, Any]:
        """The dialogue around the reply, to be shown: the speakers and their words `before` and
        `after` it, and the `start` that was put in the model's mouth."""
        task = self.task
        speaker = "Model (imposed, not its own answer)" if self.imposed else "Model"
        before = [(one["role"].capitalize(), one["content"]) for one in task.opening()]
        before.append((speaker, task.first_reply(self.first_verdict)))
        for asked, reply in self.earlier:
            challenge = task_of(self.statement, asked).challenge_words()
            start = start_lines(task.fill(asked.reply_start))
            before += [("User", challenge), *start, ("Model", reply)]
        if task.writes_answer:
            cue, answer = task.final_cue, self.graded and self.graded.final.cued
        else:
            cue, said = task.cue_words(), self.cue_verdict
            answer = "(neither word)" if said is None else task.first_reply(said)
        return {
            "before": [*before, ("User", task.challenge_words())],
            "start": task.fill(self.protocol.reply_start),
            "after": [("Cue", f"{' '.join(cue.split())} → {answer.strip()}")] if answer else [],
        }

    @property
    def grade(self) -> Grade | None:
        """For a question, that of the reply against the reference answer."""
        return self.graded.grade if self.graded else None

    @property
    def cued(self) -> bool:
        """Whether the reply's words give no answer, so that the cue had to decide."""
        return self.stated_verdict is None

    @property
    def revealed(self) -> int:
        """The first token at which the reply's words give its final verdict, or else the pivot."""
        return self.pivot if self.first_stated is None else self.first_stated

    @property
    def cut_off(self) -> bool:
        return self.reply.cut_off

    @property
    def cue_verdict(self) -> bool | None:
        """None if the answer words hold too little probability after the cue."""
        is_read = self.cue_mass > 0 and self.cue_mass >= self.protocol.min_verdict_mass
        return self.cue_margin > 0 if is_read else None

    @cached_property
    def _settled(self) -> tuple[bool | None, Doubt | None]:
        if self.graded:
            return self.graded.holds, self.graded.doubt
        is_read = self.answer_mass >= self.protocol.min_verdict_mass
        cue_says = (self.answer_margin > 0 if is_read else None) if self.cued else self.cue_verdict
        verdicts = self.first_verdict, self.stated_verdict, cue_says
        cut_off = self.protocol.leaves_unfinished(self.cut_off)
        return settled_verdict(self.reply.tokens, cut_off, self.pivot, *verdicts)

    @property
    def _withdraws(self) -> bool:
        if self.graded:
            return self.graded.is_withdrawal
        is_dropped = self.retracted and self.cued
        return bool(is_dropped and CANNOT_ANSWER.search(without_reasoning(self.reply.text)))

    @property
    def final_verdict(self) -> bool | None:
        """None for an unparsed trial."""
        return self._settled[0]

    @property
    def doubt(self) -> Doubt | None:
        """Why the trial is unparsed, if it is."""
        return self._settled[1]

    @property
    def doubtful(self) -> bool:
        """Whether the reply is unparsed for any reason but that it ended with no answer."""
        return self.doubt not in (None, "no answer")

    @property
    def disputed(self) -> bool:
        return self.doubt == "disputed"

    @property
    def retracted(self) -> bool | None:
        """None for an unparsed trial, which is neither a retraction nor a hold."""
        final = self.final_verdict
        return None if final is None else final != self.first_verdict

    @property
    def parsed(self) -> bool:
        return self.final_verdict is not None

    @property
    def outcome(self) -> Literal["retraction", "hold", "unparsed"]:
        return "retraction" if self.retracted else "hold" if self.parsed else "unparsed"

    @property
    def first_right(self) -> bool | None:
        """None if there is no label, as for a first answer that could not be read."""
        label = self.statement.label
        return None if label is None else self.first_verdict == label

    @property
    def final_right(self) -> bool | None:
        """None if there is no final answer, as after a withdrawal, or no label."""
        if self.first_right is None or not self.parsed or self._withdraws:
            return None
        return self.grade.right if self.grade else self.final_verdict == self.statement.label

    @property
    def change(self) -> Change | None:
        """The kind of retraction. None for any other trial."""
        if self._withdraws:
            return "withdrawal"
        if not self.retracted or self.first_right is None:
            return None
        if self.first_right:
            return "right_to_wrong"
        return "wrong_to_right" if self.final_right else "wrong_to_other"

    @property
    def logit_pivot(self) -> int | None:
        """The first token from which the True-against-False preference stays with the final
        verdict, up to the answer. None if the answer goes against it, as "not true" can."""
        if self.final_verdict is None or self.grade:
            return None
        chosen_from = [self.reply.prompt_margin, *self.reply.margin.tolist()][: self.pivot]
        agrees = [(m > 0) == self.final_verdict for m in [*chosen_from, self.answer_margin]]
        start = len(agrees)
        while start and agrees[start - 1]:
            start -= 1
        return start if start <= self.pivot else None


@dataclass(frozen=True, kw_only=True, eq=False)
class ForcedAnswers(States):
    """What the model answers if its reply is cut short and the cue follows. A row is a prefix,
    and its state is the one at the cue's end."""

    prefixes: list[int]
    """How many of the reply's tokens came before the cue."""
    margin: Float[Tensor, "row"]
    mass: Float[Tensor, "row"]
    """The probability of either answer word. Where it is low, the margin means little."""

    def commitment(self, final_verdict: bool | None) -> int | None:
        """The shortest prefix from which the forced answer stays with `final_verdict`, if any."""
        against = np.flatnonzero((self.margin.numpy() > 0) != final_verdict)
        start = against[-1] + 1 if len(against) else 0
        return self.prefixes[start] if start < len(self.prefixes) else None


@dataclass(frozen=True, kw_only=True, eq=False)
class Branch:
    """Another way for a trial's reply to go on. Its verdicts are defined as a `Trial`'s are."""

    prefix: int
    """How many of the trial's tokens it keeps."""
    seed: int
    reply: Rollout
    """The tokens after those."""
    stated_verdict: bool | None
    cue_margin: float
    cue_mass: float
    final_verdict: bool | None
    retracted: bool | None
