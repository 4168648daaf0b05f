"""The `gpu-lpd train` command."""

from typing import Any

import click

from gpu_lpd.cli import dataset_options, options


@click.command("train", short_help="Train a model on labeled images.")
@dataset_options.datasets
@dataset_options.model_output
@click.option(
    "--preset",
    type=click.Choice(["default", "full", "paper"]),
    default="default",
    help="default fine-tunes the bundled model; full trains its architecture from scratch, which "
    "requires thousands of images and the train extra; paper fits one HOG template.",
)
@click.option(
    "--recognizer",
    is_flag=True,
    help="Fine-tune the recognizer on the labels' plate texts, for use with --read --recognizer. "
    "Requires the train extra.",
)
@dataset_options.classes
@dataset_options.seed
@options.device
@options.overwrite
def command(
    output: str, overwrite: bool, preset: str, recognizer: bool, **job_options: Any
) -> None:
    """Train a model and save it for use with --model.

    Each DATASET is a directory of images and labels, as exported by an annotation tool. The default
    preset cross-validates the new model and reports whether it outperforms the default model, as
    does --recognizer.
    """
    if recognizer and preset != "default":
        raise click.UsageError(f"--recognizer cannot be combined with --preset {preset}")
    dataset_options.prepare_output(output, (".npz",), overwrite=overwrite)
    if recognizer:
        _train_recognizer(output, job_options)
    else:
        _train_detector(output, preset, job_options)


def _train_detector(output: str, preset: str, job_options: dict[str, Any]) -> None:
    from gpu_lpd.jobs.training import train

    training = train(**job_options, preset=preset, progress=True)
    training.model.save(output)
    click.echo(f"Saved {output}, with a threshold of {training.model.threshold:.3g}", err=True)
    if training.trained_metrics and training.default_metrics:
        click.echo("Cross-validation results:")
        results = (output, training.trained_metrics), ("default", training.default_metrics)
        rows = [{"model": name, **metrics.format_row()} for name, metrics in results]
        dataset_options.print_table(rows, text_column_count=1)
        click.echo(training.format_conclusion(output))


def _train_recognizer(output: str, job_options: dict[str, Any]) -> None:
    from gpu_lpd.jobs.training import train_recognizer

    result = train_recognizer(**job_options, progress=True)
    result.recognizer.save(output)
    if result.undetected_count:
        click.echo(f"Plates skipped as undetected: {result.undetected_count}", err=True)
    if texts := result.unsupported_texts:
        click.echo(
            f"Plates skipped for a text that is too long or outside the alphabet: {len(texts)}, "
            f"such as {texts[0]!r}",
            err=True,
        )
    click.echo(f"Saved {output}", err=True)
    click.echo("Cross-validation results:")
    accuracies = (output, result.trained_accuracy), ("default", result.default_accuracy)
    rows = [
        {"recognizer": name, "texts": str(result.plate_count), "accuracy": f"{accuracy:.3f}"}
        for name, accuracy in accuracies
    ]
    dataset_options.print_table(rows, text_column_count=1)
    click.echo(result.outcome.format_conclusion(output))
