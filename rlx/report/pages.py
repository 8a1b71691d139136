"""Filling the templates. Every value is escaped, so users' names stay text."""

from typing import Any

import jinja2

from rlx.core.wording import number

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("rlx.report"), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
)
_TEMPLATES.filters["number"] = number
_TEMPLATES.filters["share"] = lambda value: "-" if value is None else f"{value:.1%}"


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)
