"""HTML from the packaged templates. Every value is escaped, and nothing is fetched."""

import re
from base64 import b64encode
from functools import cache
from html import unescape
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from interp.disk import write_atomically
from interp.results import OUT_OF_DATE, to_json


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def write_page(path: Path, html: str) -> Path:
    write_atomically(path, html.encode(errors="replace"))
    return path


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("interp.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters["to_json"] = to_json
    environment.filters["base64"] = lambda text: b64encode(text.encode(errors="replace")).decode()
    environment.tests["out_of_date"] = lambda warning: warning.startswith(OUT_OF_DATE)
    environment.filters |= {"text_of": _text_of, "breakable": _breakable, "file_name": _file_name}
    environment.globals["circuitsvis_bundle"] = _circuitsvis_bundle
    return environment


def _breakable(text: str) -> Markup:
    """Only a word too long for any column may be broken, so that no number ever is."""
    parts = re.split(r"(\S{20,})", text)
    long = Markup('<span class="long-word">{}</span>')
    return Markup().join(long.format(part) if at % 2 else part for at, part in enumerate(parts))


def _file_name(title: str) -> str:
    return "-".join(re.findall(r"\w+", title.lower()))[:80]


def _text_of(html: str) -> str:
    """What a reader sees of some markup, with a line for each element."""
    hidden = r"<script.*?</script>|<[^>]*>"
    return unescape(re.sub(hidden, "\n", html, flags=re.DOTALL))


@cache
def _circuitsvis_bundle() -> Markup:
    """Found without importing circuitsvis, which would import torch."""
    path = distribution("circuitsvis").locate_file("circuitsvis/dist/cdn/iife.js")
    source = re.sub(r"//# sourceMappingURL=\S+", "", Path(str(path)).read_text("utf-8"))
    # Its `render` drops the React root, without which a reply can never be unmounted.
    source = re.sub(r"(\w+)=[\w.]+\.createRoot\([^}]*", r"\g<0>;return \1", source)
    return Markup(source.replace("</script", r"<\/script"))
