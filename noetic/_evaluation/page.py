"""A report as HTML."""

from __future__ import annotations

import html
from collections.abc import Sequence
from typing import TYPE_CHECKING

from noetic._evaluation import plots, tables

if TYPE_CHECKING:
    from noetic._evaluation.report import Report

_ROWS_OPEN = 10
_MOST_ROWS = 500
_LONGEST_CELL = 2000
# Every rule is scoped, and takes its colours from around it, so that it suits any notebook.
_STYLE = """
.noetic { font: 15px/1.45 system-ui, sans-serif; max-width: 62rem; margin: auto; }
.noetic h2 { margin-top: 2em; border-bottom: 1px solid #8886; }
.noetic h3 { font-size: 1em; margin: 1.6em 0 .3em; }
.noetic h1, .noetic h2 { overflow-wrap: anywhere; }
.noetic .scroll { overflow-x: auto; }
.noetic table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
.noetic th, .noetic td { text-align: left; vertical-align: top; padding: .25em 1.2em .25em 0;
  border-bottom: 1px solid #8883; white-space: pre-wrap; unicode-bidi: isolate;
  overflow-wrap: break-word; max-width: 32em; }
.noetic summary { cursor: pointer; margin: .4em 0; }
.noetic .plots { display: flex; flex-wrap: wrap; gap: 1.5em; margin-top: 1.5em; }
.noetic figure { margin: 0; flex: 1 1 20em; max-width: 30em; }
.noetic figcaption, .noetic .note { font-size: .9em; opacity: .8; }
.noetic svg text { fill: currentColor; font-size: 12px; }
.noetic polyline { fill: none; stroke: #3b82f6; }
.noetic .grid { stroke: #8884; }
.noetic .guide { stroke: #888; stroke-dasharray: 5 4; }
.noetic .line { stroke-width: 2; }
.noetic .dot { fill: #3b82f6; }
.noetic .band { fill: #3b82f630; }
.noetic .chosen { fill: none; stroke: #ea580c; stroke-width: 3; }
"""


def document(report: Report) -> str:
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>Evaluation of {_text(report.step)}</title>
</head>
<body style="margin: 1.5em">{fragment(report)}</body>
</html>
"""


def fragment(report: Report) -> str:
    parts = [
        f"<h1>Evaluation of {_text(report.step)}</h1>",
        f'<p class="note">{tables.INTERVALS}</p>',
        *map(_section, tables.overview(report)),
    ]
    for name, question in report.questions.items():
        parts += [f"<h2>{_text(name)}</h2>", _section(tables.summary(question))]
        if question.curve:
            drawn = plots.reliability_plot(question) + plots.coverage_plot(question)
            parts.append(f'<div class="plots">{drawn}</div>')
        parts += map(_section, tables.details(question))
    body = "\n".join(parts)
    # The other classes keep a notebook from reading text between dollar signs as mathematics.
    classes = "noetic tex2jax_ignore mathjax_ignore"
    return f'<div class="{classes}"><style>{_STYLE}</style>\n{body}\n</div>'


def _section(table: tables.Table) -> str:
    if not table.rows:
        return ""
    if not table.headings:
        return _table((), table.rows)
    shown = f"<h3>{_text(table.title)}</h3>{_table(table.headings, table.rows[:_ROWS_OPEN])}"
    if rest := table.rows[_ROWS_OPEN:_MOST_ROWS]:
        of_all = f", of {len(table.rows):,} in all" if table.rows[_MOST_ROWS:] else ""
        folded = _table(table.headings, rest)
        shown += f"<details><summary>{len(rest):,} more{of_all}</summary>{folded}</details>"
    return shown


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{_text(cell)}</{tag}>' for cell in cells)}</tr>"

    head = f"<thead>{line('th', headings)}</thead>" if headings else ""
    body = "".join(line("td", row) for row in rows)
    return f'<div class="scroll"><table>{head}<tbody>{body}</tbody></table></div>'


def _text(text: str) -> str:
    shown = text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]}..."
    return html.escape(shown.encode(errors="replace").decode())
