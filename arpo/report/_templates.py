"""Renders the Jinja2 templates, which hold all the HTML.

Every value is escaped, and a name that a template was not given is an error.
"""

import functools
from collections.abc import Iterable

import jinja2
from markupsafe import Markup


def render(template: str, /, **values: object) -> Markup:
    """Renders a file of `templates/`, usually one section of a page."""
    return Markup(_environment().get_template(template).render(values))


def render_page(title: str, sections: Iterable[Markup]) -> str:
    return render("page.html", title=title, sections=sections)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("arpo.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["fmt"] = format  # Python's own, as in {{ share | fmt(".1%") }}
    environment.globals["ui"] = environment.get_template("macros.html").module
    return environment
