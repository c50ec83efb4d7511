from pathlib import Path
from typing import Annotated

import typer


def command(
    path: Annotated[Path, typer.Argument(metavar="FILE", help="The .toml file to write.")],
    like: Annotated[
        str, typer.Option(metavar="NAME", help="The bundled scenario or study to start from.")
    ] = "template",
) -> None:
    """Write a commented scenario to edit, and the schema that gives editors completion."""
    from adaptctl.api.catalogue import new

    for file in new(path, like):
        print(f"Wrote {file}")
