"""Render HTML pages from the templates in `Resources/Templates`."""

from datetime import date
from typing import Any

import jinja2

from TumorForecastLib import __version__
from TumorForecastLib.core.resources import get_resource_path


def render_page(template: str, **values: Any) -> str:
    """Render the file `template` with `values`, which are HTML-escaped.

    The optional value `footer` is printed beside the number of each page.
    """
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(get_resource_path("Templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["format_number"] = lambda value, digits=2: f"{value:.{digits}f}"
    environment.filters["escape_css"] = lambda text: "".join(f"\\{ord(c):06x}" for c in text)
    today = date.today().isoformat()
    return environment.get_template(template).render(version=__version__, today=today, **values)
