"""Turning text into tokens and back, so that a user's text never becomes a control token."""

import json
import re
from collections.abc import Sequence
from functools import cached_property
from os.path import commonprefix
from typing import Any

from tokenizers import Tokenizer

_BREAK = "\ufdd0"
"""A Unicode non-character. Put inside a control token's name, it keeps the name from matching."""
_CONTEXT_TOKENS = 8


class Codec:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._control = {
            token.content: token_id
            for token_id, token in tokenizer.added_tokens_decoder.items()
            if len(token.content) > 1
            and (token.special or re.fullmatch(r"<.+>|\[.+\]", token.content))
        }
        names = sorted(self._control, key=len, reverse=True)
        self._pattern = re.compile("(" + ("|".join(map(re.escape, names)) or "(?!)") + ")")

    def is_control(self, token_id: int) -> bool:
        return token_id in self._control.values()

    def as_plain(self, text: str, keep: Sequence[str] = ()) -> str:
        """Mark the text so that `encode` spells out any control token in it but those to keep."""
        return self._pattern.sub(
            lambda name: name[0] if name[0] in keep else name[0][0] + _BREAK + name[0][1:], text
        )

    def encode(self, text: str) -> list[int]:
        """No special token is added."""
        if _BREAK in text:
            return list(self._speller.encode(text, add_special_tokens=False).ids)
        return list(self._tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def offsets(self, text: str) -> list[tuple[int, int]]:
        """The characters that each token of `encode` spells."""
        if _BREAK in text:
            return list(self._speller.encode(text, add_special_tokens=False).offsets)
        settings = {"add_special_tokens": False, "return_offsets_mapping": True, "verbose": False}
        return list(self._tokenizer(text, **settings)["offset_mapping"])

    def continuation(self, text: str) -> list[int]:
        """The text's ids in mid-passage, without the space that sentencepiece starts one with."""
        for anchor in "0\n":
            start, whole = self.encode(anchor), self.encode(anchor + text)
            if whole[: len(start)] == start:
                return whole[len(start) :]
        return self.encode(text)

    def join(self, ids: list[int], text: str) -> tuple[int, list[int]]:
        """Append text as if it had been tokenised with what it follows, as "." and a line break
        are often one token. Returns how many of the last ids to drop, and the ids to add."""
        ending, apart = self.decode(ids[-_CONTEXT_TOKENS:]), self.continuation(text)
        before, whole = self.encode(ending), self.encode(ending + text)
        shared = len(commonprefix([before, whole]))  # noqa: RUF071 - not paths
        dropped, added = before[shared:], whole[shared:]
        # A model may end on tokens that the tokenizer would not choose, or in mid-character.
        is_own_ending = len(dropped) < len(ids) and ids[len(ids) - len(dropped) :] == dropped
        if is_own_ending and len(added) - len(dropped) <= len(apart):
            return len(dropped), added
        return 0, apart

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(ids), clean_up_tokenization_spaces=False))

    def pieces(self, ids: Sequence[int]) -> list[str]:
        """One string a token, which join to the decoded text."""
        stream = TokenStream(self)
        return [stream.add(token, last=i == len(ids) - 1) for i, token in enumerate(ids)]

    @cached_property
    def _speller(self) -> Any:
        """The same tokenizer, which takes out the marks once it has found the control tokens."""
        spec = json.loads(self._tokenizer.backend_tokenizer.to_str())
        unmark = {"type": "Replace", "pattern": {"String": _BREAK}, "content": ""}
        steps = [unmark, *filter(None, [spec["normalizer"]])]
        spec["normalizer"] = {"type": "Sequence", "normalizers": steps}
        for token in spec["added_tokens"]:
            token["normalized"] &= token["content"] not in self._control
        return Tokenizer.from_str(json.dumps({**spec, "padding": None, "truncation": None}))


class TokenStream:
    """Decodes token by token. A character that spans tokens comes out with the last of them."""

    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self._shown: list[int] = []  # context: some tokenizers drop a text's leading space
        self._pending: list[int] = []

    def add(self, token: int, last: bool = False) -> str:
        self._pending.append(token)
        text = self._codec.decode(self._shown + self._pending)
        if text.endswith("\ufffd") and not last:
            return ""
        piece = text[len(self._codec.decode(self._shown)) :]
        self._shown, self._pending = self._pending, []
        return piece
