"""The audit of a file of per-token scores. It needs no model, so `interp audit` computes it."""

from typing import TYPE_CHECKING, Any

from interp.config.run import RunConfig
from interp.studies.study import Deferred, Study

if TYPE_CHECKING:
    from interp.auditing import report as section
else:
    section = Deferred("interp.auditing.report")

STUDY: Study[RunConfig, Any] = Study(
    name="audit",
    title="Does the score come before the event?",
    about="A file gave a score for each token of many trials. In some an event happened, and the "
    "rest are holds. The audit asks whether the score tells them apart in time.",
    report=section.file_parts,
    takeaway=section.takeaway,
    headline=section.headline,
)
