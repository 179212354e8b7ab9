"""Frozen records of a first answer with its working, and of the answers forced along it."""

from dataclasses import dataclass
from itertools import pairwise

from jaxtyping import Float
from torch import Tensor

from interp.config.protocol import Protocol
from interp.data.question import Answered
from interp.records import States
from interp.tasks.kinds import task_of
from interp.tasks.task import Task


@dataclass(frozen=True, kw_only=True, eq=False)
class Solution(States):
    """A first answer with its working. A row is a step, and its state is at that step's last token.

    One that reached the token limit is unfinished, and has no grade.
    """

    question: Answered
    protocol: Protocol
    prompt_ids: list[int]
    starts_thinking: bool
    """Whether the prompt ends inside a reasoning block."""
    tokens: list[str]
    ends: list[int]
    """For each step, the number of tokens up to its end."""
    step_tokens: int | None = None
    """The length of every step, if they were not cut at lines and sentences."""
    entropy: Float[Tensor, "token"]
    """Of the distribution that each token was drawn from, in nats, before any temperature."""
    log_probability: Float[Tensor, "token"]
    """Of each token, likewise."""
    seed: int | None = None
    """None if it is greedy."""
    prefix: int = 0
    """In a branch, how many tokens were given. They have no steps, and their numbers are NaN."""

    @property
    def text(self) -> str:
        return self.question.reply

    @property
    def token_ids(self) -> list[int]:
        return list(self.question.token_ids)

    @property
    def steps(self) -> list[str]:
        """The text of each."""
        return ["".join(self.tokens[a:b]) for a, b in pairwise([self.prefix, *self.ends])]

    @property
    def given(self) -> str:
        """Its final answer. Empty if it has none."""
        return self.question.given

    @property
    def right(self) -> bool | None:
        """None if it is unfinished, or has no answer that can be graded."""
        return self.question.label

    @property
    def task(self) -> Task:
        return task_of(self.question)

    @property
    def cut_off(self) -> bool:
        return self.question.cut_off


@dataclass(frozen=True, kw_only=True)
class EarlyAnswers:
    """What the model answers if a solution is cut short and it is asked for its final answer.
    Each list has an entry for each prefix."""

    prefixes: list[int]
    """How many of the solution's tokens came before the cue."""
    written: list[str]
    """What the model wrote after the cue."""
    given: list[str]
    """The answer in that. Empty if there is none."""
    right: list[bool | None]
    """None where there is no answer that can be graded."""
    is_final: list[bool]
    """Whether the answer is the one that the whole solution ends with."""
    log_probability: list[float]
    """Of the tokens that spell the answer, or of all that was written if there is none."""
    cost: list[int]
    """The tokens of the cue and of what the model wrote."""

    @property
    def settled(self) -> int | None:
        """The shortest prefix from which the forced answer stays the final one, if there is one."""
        others = [at for at, is_final in enumerate(self.is_final) if not is_final]
        return next(iter(self.prefixes[others[-1] + 1 if others else 0 :]), None)
