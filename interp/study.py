"""The record that makes a function a study, and how studies are run in a folder.

The model's and the report's libraries are imported only when they are needed, so help is instant.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from typing import Any, Generic, TypeVar

from interp.arguments import as_name, within, wrong_type
from interp.config.run import RunConfig, counts_of, saved_names
from interp.config.studies import BUILT_IN
from interp.errors import InputError, friendly
from interp.flags import read_config
from interp.progress import notice
from interp.results import STAMP
from interp.store.files import read_settings

Config = TypeVar("Config", bound=RunConfig)
Found = TypeVar("Found", bound=Mapping[str, Any])


def _check_data(run: Any, config: RunConfig) -> None:
    if config.data:
        run.statements()


@dataclass(frozen=True, kw_only=True)
class Study(Generic[Config, Found]):
    """A study. From this it gets flags, stored passes, resuming, a report section and `compare`.

    Example:
        def compute(run, config):
            judged = run.judgments().load()
            return {"summary": f"{judged.wrong.sum()} verdicts are wrong.", "n": len(judged)}

        interp.Study(name="errors", compute=compute).main()
    """

    name: str
    """Its key in results.json."""
    compute: Callable[[Any, Config], Found] | None = None
    """Returns the results: a dictionary with a `summary` sentence, any `warnings`, and values that
    JSON can hold, estimates, arrays or tensors. A DataFrame under `items` is for `run.items`.
    """
    title: str = ""
    """The heading of its section, best put as a question. Default: the name."""
    about: str = ""
    """What it does, in a sentence or two that open its section."""
    config: type[Config] = RunConfig  # type: ignore[assignment]
    """The class of its settings. Each field is a flag and a key of a TOML file."""
    check: Callable[[Any, Config], None] = _check_data
    """Raises `InputError` for bad input, before any setting is saved or long work begins."""
    report: Callable[[Found], Iterable[Any]] | None = None
    """From the saved results to a list of `Table`, `Plot` and `Replies`. Default: one table."""
    takeaway: Callable[[Found], Any] | None = None
    """From the saved results to its answer on the report's first screen. Default: the summary."""
    headline: Callable[[Found], Mapping[str, object]] | None = None
    """From the saved results to the values and `Curve`s that `compare` shows. Default: all."""

    def __post_init__(self) -> None:
        as_name(self.name, "A study's name")
        if not (isinstance(self.config, type) and issubclass(self.config, RunConfig)):
            raise wrong_type(self.config, "config", "a subclass of `interp.RunConfig`")
        if "__dataclass_fields__" not in vars(self.config):
            raise InputError(
                f"The settings of {self.config.__name__} would get no flags. "
                "Put @dataclass(frozen=True, kw_only=True) above the class."
            )

    @staticmethod
    @cache
    def built_in(name: str) -> "Study[Any, Any]":
        """By `name`: transfer, layers, timing, guard, positions, lens, steering, reasoning, replay
        or audit."""
        if name not in BUILT_IN:
            raise InputError(f"No study {name!r} is built in. Use {', '.join(BUILT_IN)}.")
        section = import_module(f"interp.sections.{name}")
        work = None if name == "audit" else import_module(f"interp.studies.{name}")
        return Study(
            name=name,
            config=BUILT_IN[name],
            **({"check": work.check, "compute": work.compute} if work else {}),
            **{part: getattr(section, part) for part in ("report", "takeaway", "headline")},
            title=section.TITLE,
            about=section.ABOUT,
        )

    def run(self, config: Config) -> dict[str, Any]:
        """Run with the settings `config`, write the report, and return the results as saved."""
        if self.name == "run" or (self.name in BUILT_IN and self is not self.built_in(self.name)):
            raise InputError(f"The name {self.name!r} is taken. Give your study another.")
        if not isinstance(config, self.config):
            raise wrong_type(config, "config", f"a {self.config.__name__}")
        return run_studies(config, [self])[self.name]

    @friendly
    def main(
        self, argv: Sequence[str] | None = None, **defaults: Any
    ) -> tuple[Config, dict[str, Any]]:
        """Run as a command, and return the settings and the results.

        Args:
            argv: The flags. Default: the command line's.
            **defaults: For settings that no flag, TOML file or earlier run in the folder gives.
        """
        config = read_config(self.config, argv, study=self.name, **defaults)
        return config, self.run(config)

    def parts(self, results: Mapping[str, Any], kind: Any = object) -> list[Any]:
        """The section's parts for the saved `results`: all, or those of one `kind`."""
        from interp.reporting import built_in, parts_of

        shown = built_in(self.name, results) if self.name in BUILT_IN and STAMP in results else self
        return [part for part in parts_of(shown, results) if isinstance(part, kind)]


def run_studies(config: RunConfig, studies: Sequence[Study[Any, Any]]) -> dict[str, dict[str, Any]]:
    """Check every study's input before any long work, and save each study as it finishes."""
    from interp.probes.remembered import remembering_fits
    from interp.reporting import print_findings, write_report
    from interp.run import Run

    if config.layers is not None and not len(config.layers):
        raise InputError("--layers is empty. Name one or more layers, or leave it out for all.")
    results = {}
    with Run(config, study=studies[0].name) as run, remembering_fits(run.folder / "fits"):
        for study in studies:
            study.check(run, config)
        if config.max_new_tokens:  # even a study that writes no reply saves it for those that do
            within(config.max_new_tokens, "--max-new-tokens", 1, run.prompter.n_ctx)
        run.check_plan()
        saved = read_settings(run.folder)
        run.begin()
        # These settings may have put earlier results out of date. If there are none, or a file is
        # damaged that a study is about to replace, there is no page until that study ends.
        with suppress(InputError):
            write_report(run.folder)
        for study in studies:
            if study.compute is None:
                raise InputError(f"The {study.name} study has no `compute` function to run.")
            notice(f"Running the {study.name} study.")
            try:
                found = study.compute(run, config)
            except Exception:
                run.close()
                earlier = _with_saved_counts(config, saved)
                with suppress(InputError), Run(earlier, study=studies[0].name) as restored:
                    restored.begin()
                    write_report(run.folder)
                raise
            results[study.name] = run.provenance.save_results(study.name, found, study.config)
            write_report(run.folder, [study])
    print_findings(run.folder, results)
    return results


def _with_saved_counts(config: Config, saved: Mapping[str, Any]) -> Config:
    """The settings that a failed study leaves. Its counts may be why it failed, so they go, but
    for the two that later commands need in order to find the stored passes."""
    kind = type(config)
    keys, counts = saved_names(kind, ""), set(counts_of(kind)) - {"limit", "max_new_tokens"}
    return replace(config, **{name: saved.get(keys[name], getattr(kind, name)) for name in counts})
