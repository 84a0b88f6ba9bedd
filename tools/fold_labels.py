"""Sphinx extension: let a folded cell's visible words be its name for screen readers too."""

from typing import Any

from sphinx.application import Sphinx

# MyST-NB adds this, and someone who says "Show the code" to a voice control then gets nothing.
HIDDEN_LABEL = '<summary aria-label="Toggle hidden content">'


def drop_label(app: Sphinx, page: str, template: str, context: dict[str, Any], tree: Any) -> None:
    if "body" in context:
        context["body"] = context["body"].replace(HIDDEN_LABEL, "<summary>")


def setup(app: Sphinx) -> None:
    app.connect("html-page-context", drop_label)
