"""The commands, put together."""

import typer

from noetic._cli import measure, runs
from noetic._cli.demo.command import demo
from noetic._cli.run import draw, run

app = typer.Typer(
    help="Run, draw, measure and resume pipelines of typed steps.",
    no_args_is_help=True,
    add_completion=False,
    # Its tracebacks would show local variables, and so keys.
    pretty_exceptions_enable=False,
)
for command in (demo, run, draw):
    app.command()(command)
app.command("eval")(measure.evaluate)
app.command()(measure.calibrate)
app.add_typer(runs.app, name="runs")
