"""HTML from the packaged templates. Every value is escaped, and nothing is fetched."""

import re
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from interp.disk import write_atomically
from interp.results import to_json


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def write_page(path: Path, html: str) -> Path:
    write_atomically(path, html.encode(errors="replace"))
    return path


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("interp.viz"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters["to_json"] = to_json
    environment.globals["circuitsvis_bundle"] = _circuitsvis_bundle
    return environment


@cache
def _circuitsvis_bundle() -> Markup:
    """Found without importing circuitsvis, which would import torch."""
    path = distribution("circuitsvis").locate_file("circuitsvis/dist/cdn/iife.js")
    source = re.sub(r"//# sourceMappingURL=\S+", "", Path(str(path)).read_text("utf-8"))
    return Markup(source.replace("</script", r"<\/script"))
