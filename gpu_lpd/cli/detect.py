"""The `gpu-lpd detect` command."""

import os
import sys
from pathlib import Path
from typing import Any

import click

from gpu_lpd.cli import options


@click.command("detect", short_help="Detect license plates in images, videos and streams.")
@click.argument("paths", metavar="PATH...", nargs=-1)
@click.option(
    "--url-file",
    "url_files",
    multiple=True,
    metavar="FILE",
    help="Read stream URLs from this file: one URL or NAME=URL per line.",
)
@click.option(
    "--url-env",
    "url_variables",
    multiple=True,
    metavar="VARIABLE",
    help="Read stream URLs from this environment variable, in the same format.",
)
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="Output file for the records: .jsonl, .csv or .json (COCO). Default: stdout.",
)
@options.read
@options.patterns
@options.recognizer
@options.no_second_opinion
@click.option(
    "--alternatives", is_flag=True, help="Add each plate's other likely texts to JSON records."
)
@click.option(
    "--passages",
    metavar="FILE",
    help="Log one line per passing plate: .jsonl, .csv, or - for stdout instead of the records.",
)
@click.option(
    "--crops", type=options.DIRECTORY_TYPE, metavar="DIR", help="Save a color crop of each plate."
)
@click.option(
    "--margin",
    type=float,
    metavar="M",
    help="Margin around each crop, in plate heights. Default: 0.1.",
)
@click.option(
    "--straighten", is_flag=True, help="Correct the rotation and perspective of each crop."
)
@click.option(
    "--draw",
    type=options.DIRECTORY_TYPE,
    metavar="DIR",
    help="Save copies with the detections drawn.",
)
@click.option("--labels", type=options.DIRECTORY_TYPE, metavar="DIR", help="Save YOLO label files.")
@options.model
@options.method
@options.add_scan_options
@click.option("--every", type=int, metavar="N", help="Process every Nth video frame.")
@click.option(
    "--timeout",
    type=float,
    metavar="S",
    help="Stream connection and read timeout, in seconds. Default: 10.",
)
@click.option(
    "--ca-file",
    metavar="FILE",
    help="Trust these TLS certificates (PEM), such as a camera's self-signed certificate.",
)
@options.add_run_options
def command(
    paths: tuple[str, ...],
    url_files: tuple[str, ...],
    url_variables: tuple[str, ...],
    output: str | None,
    passages: str | None,
    model: str,
    method: str,
    threshold: float | None,
    min_width: int | None,
    max_width: int | None,
    stride: int | None,
    region: list[tuple[int, ...] | str] | None,
    **job_options: Any,
) -> None:
    """Detect license plates and print one JSON line per image or video frame, in sorted order.

    Each PATH is a file, a directory (searched recursively), a stream URL, NAME=URL, or - to read a
    list of paths from stdin. The exit code is 1 if an input could not be read.
    """
    from gpu_lpd.jobs.batch import detect_folder
    from gpu_lpd.settings import Settings

    for file in url_files:
        text = Path(file).read_text(encoding="utf-8-sig", errors="surrogateescape")
        paths += _parse_url_list(text, f"--url-file {file}")
    for variable in url_variables:
        if not variable.isidentifier():  # probably the variable's value, which is secret
            raise click.UsageError("--url-env takes the name of a variable, without $")
        paths += _parse_url_list(os.environ.get(variable, ""), f"--url-env {variable}")
    if not paths:
        raise click.UsageError("Missing argument 'PATH...'.")
    settings = Settings.of(
        model,
        method=method,
        threshold=threshold,
        min_width=min_width,
        max_width=max_width,
        stride=stride,
        region=region,
    )
    if output == passages == "-":
        raise click.UsageError("stdout takes either the records or the passages, not both")
    prints_records = output == "-" or (output is None and passages != "-")
    summary = detect_folder(
        options.expand_stdin_paths(paths),
        detector=settings,
        output=sys.stdout if prints_records else output,
        passages=sys.stdout if passages == "-" else passages,
        progress=True,
        **options.drop_unset(options.merge_reader_options(job_options)),
    )
    click.echo(summary, err=True)
    sys.exit(1 if summary.errors else 0)


def _parse_url_list(text: str, origin: str) -> tuple[str, ...]:
    """Return the URLs in `text`, skipping blank lines and comments.

    Error messages never quote a line, because a URL may contain credentials.
    """
    from gpu_lpd.media.video.urls import parse_stream_argument

    streams = []
    for line_number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if line and not line.startswith("#"):
            if parse_stream_argument(line) is None:
                raise click.UsageError(f"{origin}: line {line_number} is not a URL or NAME=URL")
            streams.append(line)
    if not streams:
        raise click.UsageError(f"{origin} contains no URL")
    return tuple(streams)
