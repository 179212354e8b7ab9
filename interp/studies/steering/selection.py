"""Finding the layer and strength to test, on the selection set, with as few passes as will do."""

from collections.abc import Sequence
from dataclasses import dataclass

from interp.edits import Edit
from interp.studies.steering.directions import Conditions
from interp.studies.steering.results import Candidate, Dose
from interp.studies.steering.rule import choose, moves, size_of
from interp.studies.steering.site import Baseline, Site


@dataclass(frozen=True, eq=False)
class Push:
    """A layer, and a strength above zero that is applied with both signs."""

    conditions: Conditions
    strength: float

    @property
    def layer(self) -> int:
        return self.conditions.directions.layer

    def edits(self, direction: str | None = None) -> list[Edit]:
        """The push and its opposite, by default along the tested direction."""
        name = direction or self.conditions.directions.tested
        return list(self.conditions.pushes(name, [self.strength]).values())


class Selection:
    """Tries pushes on `rows`, and keeps what each gave."""

    def __init__(self, site: Site, rows: list[int], baseline: Baseline) -> None:
        self._site, self._rows, self._baseline = site, rows, baseline
        self.candidates: list[Candidate] = []
        self.doses: dict[Push, Dose] = {}

    def choose(self, layers: Sequence[Conditions]) -> Push:
        """The push to test. Ties go to the first of `layers`."""
        grid = self._baseline.grid
        rounds = [grid.sizes, *([size] for size in grid.doublings)]
        for sizes in rounds:
            intact = self._try([Push(at, size) for at in layers for size in sizes])
            if moving := [push for push in intact if self.doses[push]["moved"]]:
                effects = [self.doses[push]["effect"] for push in moving]
                return moving[choose([push.strength for push in moving], effects)]
            for push in sorted(intact, key=self._boldness, reverse=True):
                if self._control_moves(push):
                    return push
            layers = [push.conditions for push in intact if push.strength == sizes[-1]]
            if not layers:
                break
        if intact := [push for push, dose in self.doses.items() if not dose["damaged"]]:
            return max(intact, key=self._boldness)
        return min(self.doses, key=lambda push: push.strength)

    def _boldness(self, push: Push) -> tuple[float, float]:
        """A null result says most at the strongest push, where an effect looked likeliest."""
        return push.strength, size_of(self.doses[push]["effect"])

    def _try(self, pushes: list[Push]) -> list[Push]:
        """Those that leave the replies undamaged at both signs."""
        responses = self._site.read(self._rows, [edit for push in pushes for edit in push.edits()])
        for push, plus, minus in zip(pushes, responses[::2], responses[1::2], strict=True):
            signs: list[Candidate] = [
                {"layer": push.layer, "strength": strength, **self._baseline.compare(steered)}
                for strength, steered in ((-push.strength, minus), (push.strength, plus))
            ]
            self.candidates += signs
            effect = self._baseline.contrast(plus, minus)
            self.doses[push] = {
                "layer": push.layer,
                "strength": push.strength,
                "effect": effect,
                "moved": moves(effect, self._baseline.negligible),
                "damaged": any(sign["damaged"] for sign in signs),
                "positive_controls": {},
            }
        return [push for push in pushes if not self.doses[push]["damaged"]]

    def _control_moves(self, push: Push) -> bool:
        found = self.doses[push]["positive_controls"]
        for name in push.conditions.directions.positive:
            plus, minus = self._site.read(self._rows, push.edits(name))
            found[name] = self._baseline.positive_control(plus, minus)
            if found[name]["moved"]:
                return True
        return False
