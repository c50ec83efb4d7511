"""The `adaptctl` command. Each subcommand is the function `command` of a module of this package."""

import gc
import io
import sys
from importlib import import_module
from typing import Annotated

import typer

from adaptctl import __version__
from adaptctl.errors import InputError

COMMANDS: list[str] = [
    "run",
    "fit",
    "diagnose",
    "solve",
    "study",
    "compare",
    "recommend",
    "forecast",
    "report",
    "scenarios",
    "new",
    "schema",
]

app = typer.Typer(
    help="Adaptive, risk-sensitive control of controlled hidden Markov models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for name in COMMANDS:
    app.command(name)(import_module(f"adaptctl.cli.{name}").command)


@app.callback(invoke_without_command=True)
def _options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        print(f"adaptctl {__version__}")
        raise typer.Exit


def main(arguments: list[str] | None = None) -> None:
    gc.set_threshold(100_000)  # imports and compiling make many objects, and little garbage
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # users' names, whatever the locale
    try:
        app(arguments, prog_name="adaptctl")
    except InputError as error:
        from adaptctl.results.terminal import plain

        print(f"Error: {plain(str(error))}", file=sys.stderr)
        sys.exit(2)
    except MemoryError:
        advice = "Use a shorter log or window or a smaller model, or a machine with more memory"
        print(f"Error: out of memory. {advice}", file=sys.stderr)
        sys.exit(1)
