"""The audit of a file of per-token scores. It needs no model, so `interp audit` computes it."""

from typing import TYPE_CHECKING, Any

from interp.config.run import RunConfig
from interp.studies.study import Deferred, Study

if TYPE_CHECKING:
    from interp.auditing import report as section
else:
    section = Deferred("interp.auditing.report")

STUDY: Study[RunConfig, Any] = Study(
    name="audit", title="Timing audit", report=section.parts, headline=section.headline
)
