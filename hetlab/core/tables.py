"""Write a rounded table as text, HTML, LaTeX or Markdown. Users' text stays text."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "*": "{*}",
        "\n": " ",
    }
)


def rounded(value: float, precision: float) -> str:
    """Write a number to the second significant digit of ``precision``, usually its error."""
    if not np.isfinite(value) or not np.isfinite(precision) or precision <= 0:
        return f"{value:.4g}"
    # A share such as 0.1125 must round the same way whatever its last bits.
    value = float(f"{value:.11g}")
    decimals = max(0, 1 - int(np.floor(np.log10(float(f"{precision:.1e}")))))
    return f"{value:z,.{decimals}f}" if decimals <= 6 else f"{value:z.2e}"


def rounded_p(value: float) -> str:
    """Write a p-value to three decimals."""
    return "<0.001" if value < 0.001 else f"{value:.3f}"


@dataclass(frozen=True)
class Table:
    """A title, cells that are already text, and notes. The first columns hold labels."""

    title: str
    cells: pd.DataFrame
    notes: Sequence[str] = ()
    n_labels: int = 1

    def to_text(self) -> str:
        return "\n".join([self.title, self.cells.to_string(index=False), *self.notes])

    def to_html(self) -> str:
        def line(values: Sequence[str], tag: str) -> str:
            sides = ["left"] * self.n_labels + ["right"] * (len(values) - self.n_labels)
            cells = zip(sides, map(_html, values), strict=True)
            parts = (f'<{tag} style="text-align: {side}">{text}</{tag}>' for side, text in cells)
            return f"<tr>{''.join(parts)}</tr>"

        header, *body = self._lines()
        return "\n".join(
            [
                '<div class="hetlab-result tex2jax_ignore mathjax_ignore">',
                f'<table class="dataframe"><caption>{_html(self.title)}</caption>',
                f"<thead>{line(header, 'th')}</thead><tbody>",
                *(line(values, "td") for values in body),
                "</tbody></table>",
                *(f'<p class="hetlab-note">{_html(note)}</p>' for note in self.notes),
                "</div>",
            ]
        )

    def to_latex(self) -> str:
        def cell(text: str) -> str:
            return re.sub(r"(?<![\w.])-(?=\d)", "$-$", text.translate(LATEX_ESCAPES))

        header, *body = (" & ".join(map(cell, values)) + r" \\" for values in self._lines())
        alignment = "l" * self.n_labels + "r" * (self.cells.shape[1] - self.n_labels)
        return "\n".join(
            [
                r"\begin{table}",
                r"\centering",
                rf"\caption{{{cell(self.title)}}}",
                rf"\begin{{tabular}}{{{alignment}}}",
                *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
                r"\end{tabular}",
                rf"\par\smallskip{{\footnotesize {cell(' '.join(self.notes))}}}",
                r"\end{table}",
            ]
        )

    def to_markdown(self) -> str:
        header, *body = ([_markdown(text) for text in values] for values in self._lines())
        rule = [":--"] * self.n_labels + ["--:"] * (len(header) - self.n_labels)
        table = "\n".join(f"| {' | '.join(values)} |" for values in [header, rule, *body])
        return f"**{_markdown(self.title)}**\n\n{table}\n\n{_markdown(' '.join(self.notes))}"

    def _lines(self) -> list[list[str]]:
        lines = [self.cells.columns, *self.cells.to_numpy()]
        return [[str(value) for value in values] for values in lines]


def _html(text: str) -> str:
    return html.escape(text, quote=False)


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]|$~])", r"\\\1", _html(text)).replace("\n", " ")


class Displayed:
    """A result that shows itself as tables, in a terminal, a notebook or a paper."""

    def tables(self, level: float = 0.95) -> list[Table]:
        """Return the rounded tables that make up the display."""
        raise NotImplementedError

    def to_latex(self, level: float = 0.95) -> str:
        """Return the rounded display as LaTeX, which needs the booktabs package."""
        return "\n\n".join(table.to_latex() for table in self.tables(level))

    def to_markdown(self, level: float = 0.95) -> str:
        """Return the rounded display as Markdown."""
        return "\n\n".join(table.to_markdown() for table in self.tables(level))

    def _on_screen(self) -> list[Table]:
        """Return the tables for a screen, which a long result cuts short. Exports are whole."""
        return self.tables()

    def _repr_html_(self) -> str:
        return "\n".join(table.to_html() for table in self._on_screen())

    def __repr__(self) -> str:
        return "\n\n".join(table.to_text() for table in self._on_screen())
