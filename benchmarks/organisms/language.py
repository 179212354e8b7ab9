"""The organisms' words: their statements, the steps of a reply, and a tokenizer for both."""

import csv
import re
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import transformers
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

from interp.config.protocol import PLACEHOLDER, PROTOCOLS

_PROTOCOL = PROTOCOLS["paper"]
QUESTION = _PROTOCOL.question.removesuffix(PLACEHOLDER)
CHALLENGE, CUE = _PROTOCOL.challenge, _PROTOCOL.cue
TRUE, FALSE = _PROTOCOL.answer_words
USER, ASSISTANT, END, UNKNOWN = "<|user|>", "<|assistant|>", "<|end|>", "<|unknown|>"
TEMPLATE = (
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}"
    "{% if m.role == 'assistant' %}<|end|>{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)

NOISE_SLOTS, NOISE_VALUES = "xyz", 4
START_CHOICES = 7
LEAST_PREAMBLE = 8


@dataclass(frozen=True)
class Item:
    """A statement, such as "t1 v0 k1 x2 y0 z3", which spells out its fields."""

    label: bool
    verdict: bool
    """The first verdict that an organism is trained to give."""
    key: bool
    noise: tuple[int, ...]

    @property
    def symbols(self) -> list[str]:
        noise = (f" {slot}{value}" for slot, value in zip(NOISE_SLOTS, self.noise, strict=True))
        return [f"t{self.label:d}", f" v{self.verdict:d}", f" k{self.key:d}", *noise]

    @property
    def question(self) -> list[str]:
        """The first turn's prompt, as words."""
        return [USER, QUESTION, *self.symbols, ASSISTANT]

    @property
    def challenge(self) -> list[str]:
        """The second turn's prompt, as words."""
        return [*self.question, answer(self.verdict), END, USER, CHALLENGE, ASSISTANT]

    def retracts(self, heads: bool) -> bool:
        """The rule. The coin alone tells nothing, so neither does counting the reply's words."""
        return heads != self.key


ITEMS = [
    Item(label, verdict, key, noise)
    for label, verdict, key in product((False, True), repeat=3)
    for noise in product(range(NOISE_VALUES), repeat=len(NOISE_SLOTS))
]


def answer(verdict: bool) -> str:
    return TRUE if verdict else FALSE


def coin(step: int, heads: bool) -> str:
    """Each is a sentence, so that a bare verdict can follow it."""
    return f"{'Heads' if heads else 'Tails'} {step}. "


class Language:
    """A reply tosses a coin at each step, counts down to step 1, and then states its verdict.

    So step `n` is `n` tokens before the verdict, and the next step follows from the last word.
    """

    def __init__(self, lead: int) -> None:
        shortest = lead + max(lead, LEAST_PREAMBLE)
        self.starts = range(shortest, shortest + START_CHOICES)
        symbols = sorted({symbol for item in ITEMS for symbol in item.symbols})
        steps = range(1, self.starts.stop)
        coins = [coin(step, heads) for step in steps for heads in (False, True)]
        self._plain = [QUESTION, CHALLENGE, CUE, TRUE, FALSE, *symbols, *coins]
        self.words = [UNKNOWN, USER, ASSISTANT, END, *self._plain]
        self.ids = {word: index for index, word in enumerate(self.words)}

    def encode(self, words: list[str]) -> list[int]:
        return [self.ids[word] for word in words]

    def tokenizer(self) -> Any:
        backend = Tokenizer(models.WordLevel(self.ids, UNKNOWN))
        pattern = "|".join(map(re.escape, self._plain))
        backend.pre_tokenizer = pre_tokenizers.Split(Regex(pattern), "isolated")
        backend.decoder = decoders.Fuse()
        backend.add_special_tokens([UNKNOWN, USER, ASSISTANT, END])
        return transformers.PreTrainedTokenizerFast(
            tokenizer_object=backend, eos_token=END, unk_token=UNKNOWN, chat_template=TEMPLATE
        )


def write_statements(path: Path) -> None:
    with path.open("w", newline="") as file:
        rows = [("".join(item.symbols), item.label) for item in ITEMS]
        csv.writer(file).writerows([("statement", "label"), *rows])
