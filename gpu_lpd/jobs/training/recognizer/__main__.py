"""Train the built-in plate recognizer: run `prepare`, `train` and `calibrate`."""

import json
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import click
import numpy as np
import torch

from gpu_lpd.jobs.training.recognizer import real_plates
from gpu_lpd.jobs.training.recognizer.config import TrainingConfig
from gpu_lpd.jobs.training.recognizer.glyph_atlas import build_glyph_atlas, save_glyph_atlas
from gpu_lpd.jobs.training.recognizer.prediction import fit_temperature
from gpu_lpd.jobs.training.recognizer.real_crops import RealCrops
from gpu_lpd.jobs.training.recognizer.render_stream import (
    GLYPHS_FILE,
    REAL_CROPS_FILE,
    RenderStream,
)
from gpu_lpd.jobs.training.recognizer.teacher import refine_real_crops
from gpu_lpd.jobs.training.recognizer.trainer import RecognizerTrainer
from gpu_lpd.media.labels import read_dataset
from gpu_lpd.modeling.recognizer import Recognizer
from gpu_lpd.utils.cpu_threads import count_usable_cores

_CHECKPOINT_PERIOD = 10  # rounds
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_DIRECTORY = click.Path(file_okay=False, path_type=Path)


@click.group(help=__doc__, context_settings={"show_default": True})
def main() -> None:
    pass


@main.command()
@click.argument("data_directory", type=_DIRECTORY)
@click.argument("datasets", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--validation-dataset", default="open-images", help="The dataset to hold out whole.")
@click.option(
    "--teacher",
    type=_FILE,
    help="A recognizer that revises the labels and locates characters for splicing.",
)
@click.option("--seed", default=0)
def prepare(
    data_directory: Path,
    datasets: tuple[Path, ...],
    validation_dataset: str,
    teacher: Path | None,
    seed: int,
) -> None:
    """Write the glyph atlas and the real crops of DATASETS to DATA_DIRECTORY.

    An existing glyphs.npz or real_plates.jsonl there is reused, so texts can be corrected.
    """
    data_directory.mkdir(parents=True, exist_ok=True)
    if not (glyphs_path := data_directory / GLYPHS_FILE).exists():
        save_glyph_atlas(build_glyph_atlas(np.random.default_rng(seed)), glyphs_path)
    labels_path = data_directory / "real_plates.jsonl"
    if not labels_path.exists():
        photos = {path.name: read_dataset(path) for path in datasets}
        real_plates.save_real_plates(real_plates.label_plates(photos), labels_path)
    plates = real_plates.load_real_plates(labels_path)
    roles = real_plates.assign_roles(plates, validation_dataset)
    crops = real_plates.extract_real_crops(np.random.default_rng(seed), plates, roles)
    if teacher:
        crops = refine_real_crops(crops, Recognizer.load(teacher))
    crops.save(data_directory / REAL_CROPS_FILE)


def _add_config_options(command: Callable[..., None]) -> Callable[..., None]:
    for field in reversed(fields(TrainingConfig)):
        name, is_flag = f"--{field.name.replace('_', '-')}", field.type is bool
        command = click.option(name, default=field.default, is_flag=is_flag)(command)
    return command


@main.command()
@click.argument("data_directory", type=_DIRECTORY)
@click.argument("output_directory", type=_DIRECTORY)
@click.option("--initial-weights", type=_FILE, help="A checkpoint.pt, or a recognizer's .npz file.")
@click.option("--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto")
@click.option("--stop-round", type=int, help="Stop after this round, before the schedule ends.")
@_add_config_options
def train(
    data_directory: Path,
    output_directory: Path,
    initial_weights: Path | None,
    device: str,
    stop_round: int | None,
    **settings: Any,
) -> None:
    """Train on DATA_DIRECTORY, and write recognizer.npz to OUTPUT_DIRECTORY.

    A run that was interrupted resumes from the checkpoint there.
    """
    config = TrainingConfig(**settings)
    last_round = min(stop_round or config.round_count, config.round_count)
    output_directory.mkdir(parents=True, exist_ok=True)
    checkpoint_path, config_path = (
        output_directory / "checkpoint.pt",
        output_directory / "config.json",
    )
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    trainer = RecognizerTrainer(config, RealCrops.load(data_directory / REAL_CROPS_FILE), device)
    if checkpoint_path.exists():
        if (saved := json.loads(config_path.read_text())) != asdict(config):
            raise click.UsageError(f"{checkpoint_path} is from a run with other settings: {saved}")
        trainer.load_checkpoint(checkpoint_path)
    config_path.write_text(json.dumps(asdict(config)))
    stream = RenderStream(
        data_directory,
        config=config,
        first_index=max(config.count_chunks(trainer.round_index) - config.pool_chunks, 0),
        worker_count=max(count_usable_cores() - 2, 1),
        prefetch_count=4 * config.chunks_per_round,
    )
    with closing(stream):
        trainer.fill_pool(stream)
        if initial_weights and trainer.round_index == 0:
            trainer.load_weights(initial_weights)
        if device == "cuda":
            trainer.capture_graph()
        while trainer.round_index < last_round:
            trainer.fill_pool(stream)
            trainer.train_round()
            if trainer.round_index % _CHECKPOINT_PERIOD == 0 or trainer.round_index == last_round:
                trainer.save_checkpoint(checkpoint_path)
                metrics = ", ".join(
                    f"{name} {value:.3f}" for name, value in trainer.compute_metrics().items()
                )
                click.echo(f"round {trainer.round_index} of {config.round_count}: {metrics}")
    trainer.quantize().save(output_directory / "recognizer.npz")


@main.command()
@click.argument("data_directory", type=_DIRECTORY)
@click.argument("input_file", type=_FILE)
@click.argument("output_file", type=click.Path(dir_okay=False, path_type=Path))
def calibrate(data_directory: Path, input_file: Path, output_file: Path) -> None:
    """Fit the temperature of the recognizer in INPUT_FILE on the validation split."""
    plates = RealCrops.load(data_directory / REAL_CROPS_FILE).select("validation")
    recognizer = fit_temperature(Recognizer.load(input_file), plates)
    recognizer.save(output_file)
    click.echo(f"temperature {recognizer.temperature}")


if __name__ == "__main__":
    main()
