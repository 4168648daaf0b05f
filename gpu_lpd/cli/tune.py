"""The `gpu-lpd tune` command."""

from typing import Any

import click

from gpu_lpd.cli import dataset_options, options


@click.command("tune", short_help="Tune a fast HOG template for a fixed camera.")
@dataset_options.datasets
@dataset_options.model_output
@dataset_options.classes
@dataset_options.seed
@options.device
@dataset_options.report
@options.overwrite
def command(output: str, report: str | None, overwrite: bool, **job_options: Any) -> None:
    """Cross-validate padding, cell and block size, scales and stride.

    Prints every trial, and saves the fastest model whose recall at one false positive per image is
    within 0.5 percentage points of the best.
    """
    from gpu_lpd.jobs.training.tune import tune

    dataset_options.prepare_output(output, (".npz",), overwrite=overwrite)
    dataset_options.prepare_report(report, overwrite=overwrite)
    study = tune(**job_options, progress=True)
    study.model.save(output)
    click.echo(study.describe_plates())
    dataset_options.print_table(study.format_rows(), text_column_count=2)
    click.echo(f"Saved {output}: {study.best_trial.geometry}")
    if report:
        from gpu_lpd.jobs.reports import write_tuning_report

        write_tuning_report(study, report)
