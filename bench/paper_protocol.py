"""Run the protocol of Prates et al.: train on each fifth of a dataset, and test on the rest.

    python bench/paper_protocol.py $GPU_LPD_DATA/eval/openalpr-br

The models are not saved. The exit code is 1 if the mean recall at 1 FPPI is below the target.
"""

import sys
from statistics import mean

import click

from gpu_lpd import Detector
from gpu_lpd.cli.dataset_options import print_table
from gpu_lpd.jobs.evaluation import detect_labeled_images, measure
from gpu_lpd.jobs.training.hog_svm.trainer import train_hog_svm
from gpu_lpd.jobs.training.splits import split_folds
from gpu_lpd.media.labels import read_dataset

TARGET_RECALL = 0.97


@click.command(help=__doc__)
@click.argument("dataset")
@click.option("--seed", default=0)
@click.option("--device", default="auto")
@click.option("--stride", type=int, help="Test at this stride, instead of the paper's 9.")
def main(dataset: str, seed: int, device: str, stride: int | None) -> None:
    rows, recalls = [], []
    # The protocol trains on one fold and tests on the others, the reverse of cross-validation.
    for test_photos, training_photos in split_folds(read_dataset(dataset), seed=seed):
        model = train_hog_svm(training_photos, seed=seed, device=device)
        results = detect_labeled_images(
            Detector(model, device=device, threshold=0, stride=stride), test_photos
        )
        metrics = measure(results, threshold=model.threshold)
        rows.append({"training images": str(len(training_photos)), **metrics.format_row()})
        recalls.append(metrics.recall_at_1_fppi or 0)
    print_table(rows, text_column_count=0)
    click.echo(f"Mean recall at 1 FPPI: {mean(recalls):.2%} (target {TARGET_RECALL:.0%})")
    sys.exit(mean(recalls) < TARGET_RECALL)


if __name__ == "__main__":
    main()
