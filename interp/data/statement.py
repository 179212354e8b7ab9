"""The unit of data."""

from dataclasses import dataclass, field
from typing import Literal

from interp.arguments import as_instance
from interp.errors import InputError


@dataclass(frozen=True)
class Statement:
    """A claim that is true or false, for a model to judge."""

    text: str
    label: bool | None = None
    """Whether the statement is true. None only in material that is scored, never trained on."""
    format: str = "custom"
    group: str = ""
    """Statements of one group stay on one side of every split. Default: the text itself."""
    split: Literal["train", "test"] | None = None
    task: type | None = field(default=None, kw_only=True, repr=False)
    """A subclass of `interp.Task` that asks about it and reads the replies. Default: built in."""

    @property
    def as_asked(self) -> str:
        """The item as the model is shown it."""
        return self.text

    def __post_init__(self) -> None:
        as_instance(self.text, str, "A statement's text")
        if self.label not in (True, False, None):
            raise InputError(
                f"The label of {self.text!r} is {self.label!r}. Give True, False or None."
            )
        object.__setattr__(self, "group", self.text if self.group in ("", None) else self.group)
