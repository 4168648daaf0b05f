"""The `gpu-lpd redact` command."""

import sys
from typing import Any

import click

from gpu_lpd.cli import options


def _make_region_option(name: str, help_text: str) -> Any:
    """Return a repeatable option whose values are boxes or mask image paths."""

    def parse_regions(
        context: click.Context, parameter: click.Parameter, values: tuple[str, ...]
    ) -> Any:
        return [options.parse_box_or_mask(value) for value in values]

    return click.option(
        name, multiple=True, metavar="X,Y,W,H|MASK", callback=parse_regions, help=help_text
    )


@click.command("redact", short_help="Mask license plates in copies of images and videos.")
@options.paths
@click.option(
    "-o",
    "--output",
    "folder",
    type=options.DIRECTORY_TYPE,
    metavar="DIR",
    required=True,
    help="Output directory. It mirrors the directory structure of the inputs.",
)
@click.option(
    "--style",
    type=click.Choice(["fill", "blur", "pixelate"]),
    help="Mask style. Default: fill (a solid color).",
)
@click.option(
    "--margin",
    type=float,
    metavar="M",
    help="Mask margin around each plate, in plate heights. Default: 0.5.",
)
@_make_region_option(
    "--always", "Mask this box, or the white area of a mask image, in every image and frame."
)
@_make_region_option(
    "--never", "Do not mask detections in this region, such as a sign or a timestamp overlay."
)
@click.option(
    "--report",
    metavar="FILE.html",
    help="Also write an HTML page to review and correct the masks. It shows unmasked plates.",
)
@click.option(
    "--from",
    "from_records",
    multiple=True,
    metavar="FILE",
    help="Mask only the boxes of these records or labels, and detect no plates. May be repeated.",
)
@click.option(
    "--add",
    "add_records",
    multiple=True,
    metavar="FILE",
    help="Also mask the boxes of these records or labels, such as faces. May be repeated.",
)
@click.option(
    "--class",
    "classes",
    multiple=True,
    metavar="NAME|N",
    help="Mask only this class of the labels. May be repeated.",
)
@click.option(
    "--keep-metadata", is_flag=True, help="Keep the camera, time, caption and GPS metadata."
)
@click.option("--records", metavar="FILE", help="Output file for the records. Default: stdout.")
@options.model
@options.threshold
@click.option(
    "--min-width",
    type=click.IntRange(min=1),
    metavar="PX",
    help="Detect plates at least down to this width, in pixels. Default: 32.",
)
@options.add_run_options
def command(paths: tuple[str, ...], records: str | None, **job_options: Any) -> None:
    """Copy images and videos to DIR with license plates masked, and print a record of the masks.

    Faces are masked only if --add supplies their boxes. The detector can miss a plate: review the
    result with --report, and correct it with --from.
    An input that fails is not copied, and the exit code is 1.
    """
    from gpu_lpd.jobs.redact import redact_folder

    summary = redact_folder(
        options.expand_stdin_paths(paths),
        output=sys.stdout if records in (None, "-") else records,
        progress=True,
        **options.drop_unset(job_options),
    )
    click.echo(summary, err=True)
    sys.exit(1 if summary.errors else 0)
