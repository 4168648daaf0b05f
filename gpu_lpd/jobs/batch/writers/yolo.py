"""Write YOLO labels to a directory that may also contain the user's own labels."""

import json
import re
from pathlib import Path

from gpu_lpd.errors import LpdError
from gpu_lpd.jobs.batch.inputs import Source
from gpu_lpd.jobs.batch.records import Record
from gpu_lpd.jobs.batch.writers import CLASS_NAME
from gpu_lpd.utils.atomic_write import replacing

_GENERATED_HEADER = "# Written by gpu-lpd.\n"
_UNMODIFIED_CONFIG = re.compile(
    rf'{_GENERATED_HEADER}path: ".*"\nnames: \[{CLASS_NAME}\]\n'.encode()
)


def get_label_path(directory: Path, source: Source) -> Path:
    """Return the label path. The image's suffix is kept if the stem is ambiguous (a.jpg, a.png)."""
    relative_path = source.relative_path
    is_ambiguous = source.has_stem_collision or relative_path.stem.casefold() == "classes"
    return directory / relative_path.with_name(
        f"{relative_path.name if is_ambiguous else relative_path.stem}.txt"
    )


def format_labels(record: Record, class_id: int) -> str:
    """Return one line per plate: `class_id`, then the normalized center x, y, width and height."""
    width, height = record.width, record.height
    return "".join(
        f"{class_id} {(x + w / 2) / width:.8f} {(y + h / 2) / height:.8f} "
        f"{w / width:.8f} {h / height:.8f}\n"
        for x, y, w, h in (plate.box for plate in record.plates)
    )


def find_plate_class_id(directory: Path) -> int:
    """Return the plate class ID in the class list of `directory`, or 0 if it has none.

    Raises:
        LpdError: There are several classes, and not exactly one has "plate" in its name.
    """
    names = _read_class_names(directory)
    plate_ids = [
        class_id
        for class_id, name in names.items()
        if len(names) == 1 or "plate" in name.casefold()
    ]
    if names and len(plate_ids) != 1:
        listing = ", ".join(names.values())
        raise LpdError(
            f'{directory} has the classes {listing}: exactly one must have "plate" in its name'
        )
    return int(plate_ids[0]) if plate_ids else 0


def write_dataset_config(directory: Path, image_root: Path) -> None:
    """Write `classes.txt` and a `data.yaml` that points to `image_root`, keeping user files."""
    names, config_path = list(_read_class_names(directory).values()), directory / "data.yaml"
    if not names:
        with replacing(directory / "classes.txt") as path:
            path.write_text(f"{CLASS_NAME}\n")
    if not config_path.exists() or _UNMODIFIED_CONFIG.fullmatch(config_path.read_bytes()):
        quoted_root = json.dumps(str(image_root), ensure_ascii=False)  # JSON is YAML
        listing = f"[{CLASS_NAME}]" if names in ([], [CLASS_NAME]) else json.dumps(names)
        text = f"{_GENERATED_HEADER}path: {quoted_root}\nnames: {listing}\n"
        with replacing(config_path) as path:
            path.write_bytes(text.encode(errors="backslashreplace"))


def _read_class_names(directory: Path) -> dict[str, str]:
    """Return the class names by ID, as `eval` and `train` read them."""
    from gpu_lpd.media.labels.formats.text import (
        CLASS_LIST_FILENAMES,
        ClassMap,
        read_lines,
        read_yolo_config,
    )

    for file in filter(Path.is_file, (directory / name for name in CLASS_LIST_FILENAMES)):
        return ClassMap.from_config({"names": list(read_lines(file).values())}).names
    if (file := directory / "data.yaml").is_file():
        return ClassMap.from_config(read_yolo_config(file)).names
    return {}
