"""Filter a dataset's annotations by class."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpu_lpd.errors import LabelError
from gpu_lpd.media.labels.annotations import ImageAnnotations

ALL_CLASSES = "*"


def filter_classes(
    entries: list[ImageAnnotations], classes: Sequence[str], path: Path
) -> list[ImageAnnotations]:
    """Keep only the annotations of `classes`.

    Args:
        entries: The dataset's annotations.
        classes: Class names or IDs, or `ALL_CLASSES`. May be empty if the dataset has one class.
        path: The dataset's path, for error messages.

    Returns:
        Every entry, with its annotations filtered.

    Raises:
        LabelError: `classes` matches no annotation, or does not identify the plate classes.
    """
    if ALL_CLASSES in classes:
        return entries
    all_classes = {annotation.class_names for entry in entries for annotation in entry.annotations}
    class_list = ", ".join(sorted({names[0] for names in all_classes}))
    # A single unnamed YOLO class is equivalent to the single named class of the other formats.
    unnamed = {
        annotation.class_names
        for entry in entries
        if entry.format == "YOLO"
        for annotation in entry.annotations
        if annotation.class_names[0].isdigit()
    }
    is_single_class = (
        len(unnamed) <= 1 and len({names[0].casefold() for names in all_classes - unnamed}) <= 1
    )
    if not classes:
        if not is_single_class:
            raise LabelError(f"{path} has several classes ({class_list}): choose with --class")
        return entries
    requested = {str(name).casefold() for name in classes}
    selected = {names for names in all_classes if requested & {name.casefold() for name in names}}
    if all_classes and not selected:
        raise LabelError(f"{path} has no box of class {', '.join(classes)}; it has {class_list}")
    if is_single_class:
        return entries
    if (
        unnamed
        and all_classes - unnamed
        and not (selected & unnamed and selected - unnamed)
        and _has_mixed_formats(entries)
    ):
        raise LabelError(
            f"{path} mixes class IDs and class names ({class_list}): give --class for each kind"
        )
    return [
        replace(
            entry,
            annotations=[
                annotation for annotation in entry.annotations if annotation.class_names in selected
            ],
        )
        for entry in entries
    ]


def _has_mixed_formats(entries: list[ImageAnnotations]) -> bool:
    return len({entry.format for entry in entries if entry.annotations}) > 1
