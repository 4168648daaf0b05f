"""The `gpu-lpd eval` command."""

import json
from typing import Any

import click

from gpu_lpd.cli import dataset_options, options


@click.command("eval", short_help="Evaluate models on labeled images.")
@dataset_options.datasets
@dataset_options.classes
@click.option(
    "--model",
    "models",
    multiple=True,
    metavar="NAME|FILE",
    help="default, paper, or a model file. Repeat to compare models.",
)
@click.option(
    "--method",
    "methods",
    multiple=True,
    type=click.Choice(["hog", "texture"]),
    help="Detection method. Repeat, or combine with --model, to compare methods.",
)
@options.read
@options.patterns
@options.recognizer
@options.no_second_opinion
@options.add_scan_options
@options.device
@options.workers
@click.option("--json", "as_json", is_flag=True, help="Print one JSON line per table row.")
@dataset_options.report
@options.overwrite
def command(as_json: bool, report: str | None, overwrite: bool, **job_options: Any) -> None:
    """Print a row of metrics for each dataset and detector.

    Each DATASET is a set of labeled images (docs/labels.md). For a YOLO YAML file, the val split is
    used. A detection matches a label if their IoU is at least 0.5.
    """
    from gpu_lpd.jobs.evaluation import evaluate

    dataset_options.prepare_report(report, overwrite=overwrite)
    evaluations = evaluate(**options.merge_reader_options(job_options), progress=True)
    if as_json:
        for evaluation in evaluations:
            click.echo(json.dumps(evaluation.to_dict()))
    else:
        rows = [evaluation.format_row() for evaluation in evaluations]
        dataset_options.print_table(rows, text_column_count=2)
    if report:
        from gpu_lpd.jobs.reports import write_evaluation_report

        write_evaluation_report(evaluations, report)
