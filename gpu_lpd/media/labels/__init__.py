"""Load a labeled dataset, as exported by any of the common annotation tools."""

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpu_lpd.errors import LabelError
from gpu_lpd.media.labels.classes import ALL_CLASSES, filter_classes
from gpu_lpd.media.labels.discovery import discover_labels
from gpu_lpd.media.labels.file_index import FileIndex, make_absolute
from gpu_lpd.media.labels.photo import Photo, build_photo

__all__ = [
    "ALL_CLASSES",
    "Dataset",
    "Photo",
    "load_dataset",
    "read_dataset",
    "read_datasets",
    "read_photos_per_dataset",
]


@dataclass(frozen=True)
class Dataset:
    """The labeled images of a dataset, and statistics on what was skipped."""

    photos: list[Photo]  # sorted by path; one without boxes is a negative example
    unlabelled: list[Path]  # images that no label file references
    invalid_box_counts: dict[Path, int]  # per image, the boxes with no area inside it
    format_counts: dict[str, int]  # image count per label format
    split_description: str = ""  # the selected splits of a YAML file, with their paths
    class_names: frozenset[str] = frozenset()  # casefolded names and IDs of all box classes

    def describe(self) -> str:
        """Return a one-line summary of what was loaded and what was skipped."""
        counts = " and ".join(
            f"{_format_count(n, 'image')} with {name} labels"
            for name, n in self.format_counts.items()
        )
        clauses = [f"loaded {self.split_description}{self.split_description and ', '}{counts}"]
        if self.unlabelled:
            images = _format_count(len(self.unlabelled), "image")
            clauses.append(f"skipped {images} with no label file")
        if self.invalid_box_counts:
            shapes = _format_count(sum(self.invalid_box_counts.values()), "shape")
            first = min(self.invalid_box_counts)
            clauses.append(f"skipped {shapes} with no area in the image, first in {first.name}")
        return "; ".join(clauses)


def load_dataset(
    path: str | Path,
    *,
    classes: Sequence[str] = (),
    split: str | None = None,
    photos: str | Path | None = None,
    union: bool = False,
) -> Dataset:
    """Load a dataset's labels and match them to its images.

    Args:
        path: A directory, a JSON or XML label file, or an Ultralytics YAML file.
        classes: The names or IDs of the plate classes. Required if the dataset has several classes.
        split: `train`, `val` or `test`, for a YAML file with splits. None selects all.
        photos: The image directory, if the images are not stored with the labels.
        union: Whether to list an image once per label file, instead of only for the format with the
            highest priority.

    Returns:
        The labeled images, and statistics on what was skipped.

    Raises:
        LabelError: The labels are missing, malformed or ambiguous, or an image is unreadable.
    """
    path = make_absolute(path)
    if not path.exists():
        raise LabelError(f"{path}: no such dataset")
    try:
        image_index = (
            None if photos is None else FileIndex(make_absolute(photos), confine_to_root=True)
        )
        labels = discover_labels(path, split, image_index, union=union)
    except OSError as error:
        raise LabelError(f"{error.filename}: {error.strerror}") from error
    results = [build_photo(entry) for entry in filter_classes(labels.entries, classes, path)]
    return Dataset(
        photos=[photo for photo, _ in results],
        unlabelled=sorted(set(labels.image_paths) - {entry.image_path for entry in labels.entries}),
        invalid_box_counts={
            photo.path: invalid_count for photo, invalid_count in results if invalid_count
        },
        format_counts=dict(Counter(entry.format for entry in labels.entries).most_common()),
        split_description=labels.split_description,
        class_names=frozenset(
            name.casefold()
            for entry in labels.entries
            for annotation in entry.annotations
            for name in annotation.class_names
        ),
    )


def read_dataset(
    path: str | Path, *, classes: Sequence[str] = (), split: str | None = None
) -> list[Photo]:
    """Return the labeled images of a dataset. Arguments and errors are as for `load_dataset`."""
    return load_dataset(path, classes=classes, split=split).photos


def read_photos_per_dataset(
    paths: Sequence[str | Path],
    *,
    classes: Sequence[str] = (),
    split: str | None = None,
    verbose: bool = False,
) -> list[list[Photo]]:
    """Return the labeled images of each dataset. `verbose` prints their summaries to stderr."""
    datasets = [load_dataset(path, classes=classes, split=split) for path in paths]
    if verbose:
        for path, dataset in zip(paths, datasets, strict=True):
            print(f"{path}: {dataset.describe()}", file=sys.stderr)
    return [dataset.photos for dataset in datasets]


def read_datasets(
    paths: Sequence[str | Path],
    *,
    classes: Sequence[str] = (),
    split: str | None = None,
    verbose: bool = False,
) -> list[Photo]:
    """Return the labeled images of several datasets, deduplicated by path."""
    per_dataset = read_photos_per_dataset(paths, classes=classes, split=split, verbose=verbose)
    return list({photo.path: photo for images in per_dataset for photo in images}.values())


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
