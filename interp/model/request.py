"""One prompt on its way through the model, and which of its positions each edit reaches."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from interp.edits import Edit

Edits = tuple[Edit, ...]
Fired = Mapping[Edit, int]
"""For each edit whose trigger has fired, the generated token at which it did."""
Cue = tuple[int, list[int]]
"""How many of a reply's last tokens to drop, and the ids to append."""

NO_CUE: Cue = (0, [])


@dataclass(frozen=True)
class Request:
    ids: list[int]
    edits: Edits = ()
    seed: int = 0
    cue_for: Callable[[list[int]], Cue] | None = None
    """Given the finished reply, its cue."""
    token_edits: list[Edits] | None = None
    """The edits at each of `ids`, where those hold a reply as well as a prompt."""

    def prompt_edits(self) -> list[Edits]:
        """The edits at each prompt token."""
        if self.token_edits is not None:
            return self.token_edits
        inner = tuple(edit for edit in self.edits if edit.where != "reply")
        last = tuple(edit for edit in self.edits if edit.where != "reply" or _reaches(edit, -1, {}))
        return [inner] * (len(self.ids) - 1) + [last]

    def reply_edits(self, position: int, fired: Fired) -> Edits:
        return tuple(
            edit
            for edit in self.edits
            if edit.where != "prompt" and _reaches(edit, position, fired)
        )

    def continued(self, reply: list[int], fired: Fired, cue: Cue = NO_CUE) -> "Request":
        """The prompt, a reply and its cue as one prompt, with the edits that decoding would make.

        A cue token that replaces one of the reply's takes its edits.
        """
        dropped, added = cue
        ids = (self.ids + reply)[: len(self.ids) + len(reply) - dropped] + added
        edits = [
            *self.prompt_edits(),
            *(self.reply_edits(position, fired) for position in range(len(reply))),
            *[tuple(edit for edit in self.edits if edit.where == "all")] * len(added),
        ]
        return Request(ids, token_edits=edits[: len(ids)])


def _reaches(edit: Edit, position: int, fired: Fired) -> bool:
    in_window = edit.window is None or edit.window[0] <= position < edit.window[1]
    return in_window and (edit.trigger is None or fired.get(edit, position) < position)
