"""Index a dataset's files, and resolve the image names in label files.

Export layouts differ between tools, and contain paths from other machines. Images are therefore
looked up by file name, and duplicates are ranked by the distance of their directory to the label's.
"""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path, PurePath

from gpu_lpd.errors import LabelError
from gpu_lpd.media.file_types import IMAGE_SUFFIXES, OUTPUT_MARKER

# Next to VOC's JPEGImages, these directories hold masks and previews named after the images.
DERIVED_DIRECTORY = re.compile(r"Segmentation(Class|Object)\w*|\w*Visualization")
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio adds it to uploaded file names


class FileIndex:
    """A lazily built index of the files under a directory.

    Args:
        root: The directory to index.
        label_root: A separate label directory with the same layout as `root`.
        confine_to_root: Whether to ignore an image that is next to its label but outside `root`.
    """

    def __init__(
        self, root: Path, label_root: Path | None = None, *, confine_to_root: bool = False
    ) -> None:
        self.root, self._label_root, self._confine_to_root = root, label_root, confine_to_root

    @cached_property
    def files(self) -> list[Path]:
        return sorted(_walk_files(self.root))

    @cached_property
    def image_paths(self) -> list[Path]:
        return [path for path in self.files if path.suffix.lower() in IMAGE_SUFFIXES]

    @cached_property
    def _paths_by_name(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in self.image_paths:
            index[_normalize_filename(path.name)].append(path)
            index[_normalize_filename(path.stem)].append(path)
        return index

    @cached_property
    def _paths_by_upload_name(self) -> dict[str, list[Path]]:
        """Like `_paths_by_name`, keyed by the URL-safe names that Label Studio generates."""
        index: dict[str, list[Path]] = defaultdict(list)
        for name, paths in self._paths_by_name.items():
            index[re.sub(r"[^-\w.]", "", name.replace(" ", "_"))] += paths
        return index

    def list_with_suffix(self, suffix: str) -> list[Path]:
        """Return the files whose lowercased suffix is `suffix`."""
        return [path for path in self.files if path.suffix.lower() == suffix]

    def find_image(self, name: str, label_path: Path, subset: str = "") -> Path | None:
        """Resolve an image name from a label file.

        Args:
            name: The image's name or path, with or without a suffix.
            label_path: The label file that contains `name`.
            subset: The CVAT subset, used to choose between images with the same name.

        Returns:
            The image's path, or None if there is no match.

        Raises:
            LabelError: Two images match equally well.
        """
        declared_path = PurePath(name.replace("\\", "/"))
        base_directory = (
            self.root / label_path.parent.relative_to(self._label_root)
            if self._label_root
            else label_path.parent
        )
        if self._confine_to_root and not base_directory.is_relative_to(self.root):
            base_directory = self.root
        for directory in (base_directory, self.root):
            for path in (directory / name, directory / declared_path):
                if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a long name)
                    return path.parent.resolve() / path.name if ".." in path.parts else path
        candidates = self._paths_by_name.get(_normalize_filename(declared_path.name), [])
        if not candidates and UPLOAD_PREFIX.match(declared_path.name):
            candidates = self._paths_by_upload_name.get(
                _normalize_filename(UPLOAD_PREFIX.sub("", declared_path.name)), []
            )
        if len(candidates) < 2:
            return next(iter(candidates), None)
        # CVAT stores the images of annotations/instances_train.json in images/train/.
        if label_path.suffix == ".json":
            subset = label_path.stem.removeprefix("instances_")
        expected = (base_directory / subset / declared_path).parts
        (best_distance, best), (second_distance, second), *_ = sorted(
            (_compute_path_distance(expected[:-1], path.parts[:-1]), path) for path in candidates
        )
        if best_distance == second_distance:
            raise LabelError(
                f"{label_path}: {name} could be {best} or {second}; move or rename one"
            )
        return best

    def require_image(self, name: str, label_path: Path, subset: str = "") -> Path:
        """Like `find_image`, but raise `LabelError` if there is no match."""
        path = self.find_image(name, label_path, subset)
        if path is None:
            raise LabelError(f"{label_path}: its image {name} is missing from {self.root}")
        return path

    def require_sidecar_image(self, declared_name: str, label_path: Path) -> Path:
        """Return the image of a per-image label file, or raise `LabelError`.

        The stem of `label_path` takes precedence, because `declared_name` becomes stale when both
        files are renamed.
        """
        declared_path = PurePath(declared_name.replace("\\", "/"))
        has_same_stem = _normalize_filename(declared_path.stem) == _normalize_filename(
            label_path.stem
        )
        if (
            declared_path.parts[:1] == ("..",)
            and has_same_stem
            and (path := self.find_image(declared_name, label_path))
        ):
            return path
        path = self.find_image(
            label_path.stem + declared_path.suffix, label_path
        ) or self.find_image(label_path.stem, label_path)
        return path or self.require_image(declared_name or label_path.stem, label_path)


def make_absolute(path: str | Path) -> Path:
    """Return the absolute path without resolving symlinks, which may lead out of the dataset."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def get_label_directory(image_directory: Path) -> Path:
    """Return the YOLO label directory for `image_directory`: labels/val for images/val."""
    for directory in (image_directory, *image_directory.parents):
        if directory.name == "images":
            return directory.with_name("labels") / image_directory.relative_to(directory)
    return image_directory.parent / "labels"


def _walk_files(root: Path) -> Iterator[Path]:
    """Yield all non-hidden files, following symlinks and visiting each directory once."""
    visited: set[str] = set()
    for directory, subdirectories, names in os.walk(root, followlinks=True):
        real_path = os.path.realpath(directory)
        if real_path in visited or (visited and OUTPUT_MARKER in names):
            subdirectories.clear()
            continue
        visited.add(real_path)
        if "JPEGImages" in subdirectories:
            subdirectories[:] = [
                name for name in subdirectories if not DERIVED_DIRECTORY.fullmatch(name)
            ]
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        yield from (Path(directory, name) for name in names if not name.startswith("."))


def _normalize_filename(name: str) -> str:
    """Normalize case and Unicode form, as Windows and macOS do when comparing names."""
    return unicodedata.normalize("NFC", name).casefold()


def _compute_path_distance(a: Sequence[str], b: Sequence[str]) -> int:
    """Count the components of two paths that are outside their common prefix and suffix."""
    while a and b and a[0] == b[0]:
        a, b = a[1:], b[1:]
    while a and b and a[-1] == b[-1]:
        a, b = a[:-1], b[:-1]
    return len(a) + len(b)
