"""The replay study: can a probe read a label from transcripts that were written elsewhere?"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated

import tyro

from interp.studies.layers import LayersConfig
from interp.studies.study import Deferred, Study

if TYPE_CHECKING:
    from interp.studies.replay import report as section
    from interp.studies.replay import study as work
else:
    section, work = Deferred(f"{__name__}.report"), Deferred(f"{__name__}.study")


@dataclass(frozen=True, kw_only=True)
class ReplayConfig(LayersConfig):
    file: Annotated[str | None, tyro.conf.Positional] = field(
        default=None, metadata={"saved_as": "replay.file", "paths": True}
    )
    """Transcripts: a row each, with messages and a label, and optionally group, model and
    event_text."""
    messages_column: str | None = None
    """The column of chats. Default: messages."""
    event_column: str | None = None
    """The column that quotes where an event begins in the last reply. Default: event_text."""
    written_by: str | None = field(default=None, metadata={"saved_as": "replay.written_by"})
    """The model that wrote the transcripts, for rows with no model column."""
    null_directions: int = 200
    """Random directions that a lead must beat."""


STUDY = Study(
    name="replay",
    title="Can a probe read the transcripts' label?",
    about="The model reads chats that were labelled beforehand, and a probe learns the label from "
    "its states. To count, the probe must beat a classifier that sees only the text.",
    config=ReplayConfig,
    check=work.check,
    compute=work.compute,
    report=section.parts,
    takeaway=section.takeaway,
    headline=section.headline,
    command="replay",
    help="probe labelled transcripts",
)
