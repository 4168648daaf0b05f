"""Options, output validation and table printing for the `train`, `eval` and `tune` commands."""

import os
from collections.abc import Sequence
from pathlib import Path

import click

from gpu_lpd.errors import LpdError

datasets = click.argument("datasets", metavar="DATASET...", nargs=-1, required=True)
classes = click.option(
    "--class",
    "classes",
    multiple=True,
    metavar="NAME|N",
    help="License plate class, if the labels have several classes. May be repeated.",
)
model_output = click.option(
    "-o", "--output", required=True, metavar="FILE.npz", help="Output model file."
)
seed = click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    default=0,
    metavar="N",
    help="Random seed. Default: 0.",
)
report = click.option("--report", metavar="FILE.html", help="Also write an HTML report with plots.")


def prepare_output(name: str, suffixes: Sequence[str], *, overwrite: bool) -> None:
    """Validate an output path and create its directory, before a long job starts.

    Args:
        name: The output path.
        suffixes: The accepted lowercase suffixes. They prevent overwriting an input by mistake.
        overwrite: Whether an existing file may be replaced.

    Raises:
        LpdError: If `name` has another suffix, is a directory, exists while `overwrite` is false,
            or is in a directory that is not writable.
    """
    path = Path(name)
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise LpdError(f"{name}: the output must be a {suffixes[0]} file")
    if path.exists() and not overwrite:
        raise LpdError(f"{name} exists: use --overwrite to replace it")
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise LpdError(f"{name}: the output directory is not writable")


def prepare_report(name: str | None, *, overwrite: bool) -> None:
    """Validate the `--report` path, if there is one.

    Args:
        name: The path of the HTML report, or None.
        overwrite: Whether an existing file may be replaced.

    Raises:
        LpdError: If the `report` extra is not installed, or `prepare_output` rejects `name`.
    """
    if name is not None:
        import gpu_lpd.jobs.reports  # noqa: F401

        prepare_output(name, (".html", ".htm"), overwrite=overwrite)


def print_table(rows: Sequence[dict[str, str]], *, text_column_count: int) -> None:
    """Print an aligned table on stdout.

    Args:
        rows: One dictionary per row. The keys of the first row are the column headers.
        text_column_count: The number of leading, left-aligned columns. The rest are right-aligned.
    """
    lines = [list(rows[0]), *(list(map(click.format_filename, row.values())) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (
            cell.ljust(width) if index < text_column_count else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(line, widths, strict=True))
        )
        click.echo("  ".join(cells))
