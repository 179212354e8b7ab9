"""Modules that the first release's experiments imported, and that are now elsewhere."""

from functools import partial
from importlib.machinery import ModuleSpec
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any

_STUDIES = ("transfer", "layers", "timing", "positions", "lens", "steering", "papers")
MOVED = {
    **{f"config.{name}": f"studies.{name}" for name in _STUDIES},
    "viz.report": "studies.reporting",
    **dict.fromkeys(["viz.figures", "viz.sections", "viz.positions", "viz.steering"], "moved"),
}


class Finder:
    """An import hook that gives each old module the names of its new home."""

    def find_spec(self, name: str, *where: object) -> ModuleSpec | None:
        is_moved = name.startswith("interp.") and name.removeprefix("interp.") in MOVED
        return ModuleSpec(name, self) if is_moved else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        home = resolve_name(f"interp.{MOVED[module.__name__.removeprefix('interp.')]}")
        vars(module).update({key: value for key, value in vars(home).items() if key[0] != "_"})
        if module.__name__ in ("interp.viz.positions", "interp.viz.steering"):
            module.tables = sections_in([module.__name__.rpartition(".")[2]])[0].tables


def sections_in(results: Any) -> list[SimpleNamespace]:
    from interp.studies.study import BUILT_IN, Study
    from interp.viz.parts import Plot, Table

    return [
        SimpleNamespace(
            key=study.name,
            title=study.title,
            tables=partial(study.parts, kind=Table),
            plots=partial(study.parts, kind=Plot),
        )
        for study in (Study.built_in(name) for name in BUILT_IN if name in results)
    ]


def save_plot(plot: Any, folder: Any) -> None:
    plot.save(folder)
