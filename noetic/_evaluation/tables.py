"""A report as tables of text, which both the terminal and the page show."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from noetic._evaluation.measures import QuestionReport, Routing
from noetic._evaluation.statistics import Estimate

if TYPE_CHECKING:
    from noetic._evaluation.report import Report

INTERVALS = "Ranges in brackets are 95% intervals."
_ROWS_PRINTED = 10
_WIDEST_CELL = 70


@dataclass(frozen=True, slots=True)
class Table:
    """One with no `headings` is a list of names and values."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]


def overview(report: Report) -> list[Table]:
    latency, cost, savings = report.latency, report.cost, report.savings
    rows = [
        ("model", report.model),
        ("examples", f"{report.count:,}"),
        *([("failed calls", f"{report.failed:,}")] if report.failed else []),
        ("cost", "unknown" if cost is None else _dollars(report.usage.cost)),
        *([("per 1,000 examples", _range(cost, "${:.4f}", 1000))] if cost and cost.value else []),
        ("tokens", f"{report.usage.total_tokens:,}"),
        ("mean latency", f"{_range(latency.mean, '{:,.0f}', 1000)} ms"),
        ("median, p95", f"{latency.median * 1000:,.0f} ms, {latency.p95 * 1000:,.0f} ms"),
    ]
    if savings is not None:
        saved = "" if savings.cost is None else f", about {_dollars(savings.cost)}"
        rows.append(("saved", f"{savings.calls:,} calls of {report.stages[-1].model}{saved}"))
    stages = [
        (
            s.model,
            _percent(s.share),
            f"{s.usage.calls:,}",
            _dollars(s.usage.cost) if s.usage.calls else "-",
        )
        for s in report.stages
    ]
    return [Table("", (), rows), Table("Cascade", ("model", "answered", "calls", "cost"), stages)]


def summary(question: QuestionReport) -> Table:
    rows = [("examples", f"{question.count:,}"), ("accuracy", _percent(question.accuracy))]
    if question.calibration_error is not None:
        rows.append(("calibration error", _range(question.calibration_error, "{:.3f}")))
    if question.mean_absolute_error is not None:
        rows.append(("mean error in levels", _range(question.mean_absolute_error, "{:.2f}")))
    if question.routing is not None:
        names = ("calibrated floor", "routed", "error among routed")
        rows += zip(names, _routing_cells(question.routing), strict=True)
    if question.seen:
        rows.append(("warning", f"{question.seen:,} examples are among the question's own"))
    return Table("", (), rows)


def details(question: QuestionReport) -> list[Table]:
    tenths = (
        next((point for point in question.curve if point.coverage.value >= tenth / 10), None)
        for tenth in range(1, 11)
    )
    points = dict.fromkeys(filter(None, [*tenths, *question.curve[-1:]]))
    labels = sorted(
        question.labels.items(), key=lambda kv: kv[1].recall.value if kv[1].recall else 2
    )
    return [
        Table("Coverage and error", ("floor", "routed", "error"), [*map(_routing_cells, points)]),
        Table(
            "Mistakes, most confident first",
            ("confidence", "expected", "given", "input"),
            [(f"{m.confidence:.3f}", m.expected, m.given, m.input) for m in question.mistakes],
        ),
        Table(
            "Labels, lowest recall first",
            ("label", "examples", "precision", "recall"),
            [(n, f"{r.count:,}", _percent(r.precision), _percent(r.recall)) for n, r in labels],
        ),
        Table(
            "Confusions",
            ("expected", "given", "times"),
            [(c.expected, c.given, f"{c.count:,}") for c in question.confusions],
        ),
        Table(
            "Not answered",
            ("times", "reason"),
            [(f"{count:,}", reason) for reason, count in question.refusals.items()],
        ),
    ]


def as_text(report: Report) -> str:
    sections = [(f"Evaluation of {report.step}", overview(report))]
    sections += [(name, [summary(q), *details(q)]) for name, q in report.questions.items()]
    blocks = []
    for heading, tables in sections:
        blocks.append(f"{_printable(heading)}\n{'=' * len(heading)}")
        blocks += (_table_text(table) for table in tables if table.rows)
    return "\n\n".join([*blocks, INTERVALS])


def _table_text(table: Table) -> str:
    shown = table.rows[:_ROWS_PRINTED] if table.headings else table.rows
    # A reason or a model's name is of no use in part.
    widest = _WIDEST_CELL if len(table.headings) > 2 else 400
    rows = [[_printable(cell, widest) for cell in row] for row in (table.headings, *shown) if row]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    if hidden := len(table.rows) - len(shown):
        lines.append(f"  and {hidden:,} more")
    return "\n".join([table.title, *lines] if table.title else lines)


def _printable(text: str, widest: int = _WIDEST_CELL) -> str:
    """Keep to one line, and spell out the characters that a terminal would act on."""
    line = " ".join(text.split())
    line = line if len(line) <= widest else f"{line[: widest - 3]}..."
    return "".join(
        ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cf", "Cs") else c for c in line
    )


def _routing_cells(point: Routing) -> tuple[str, str, str]:
    return f"{point.min_confidence:.4f}", _percent(point.coverage), _percent(point.error)


def _percent(estimate: Estimate | None) -> str:
    return "-" if estimate is None else _range(estimate, "{:.1%}")


def _range(estimate: Estimate, form: str, factor: float = 1) -> str:
    value, low, high = (
        form.format(factor * n) for n in (estimate.value, estimate.low, estimate.high)
    )
    return f"{value} [{low}, {high}]"


def _dollars(cost: float | None) -> str:
    return "unknown" if cost is None else f"{'-' if cost < 0 else ''}${abs(cost):.4f}"
