"""Expand the user's paths into a sorted list of images, videos and streams."""

# Paths stay strings, which preserve the user's spelling and use far less memory than `Path`.
# ruff: noqa: PTH100, PTH109, PTH110, PTH112, PTH118, PTH119, PTH120, PTH122

import os
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import TypeVar

from gpu_lpd.errors import LpdError
from gpu_lpd.jobs.batch.stream_names import assign_stream_names, make_file_name
from gpu_lpd.media.file_types import OUTPUT_MARKER, FileType, detect_file_type
from gpu_lpd.media.video.urls import is_stream_url, parse_stream_argument, sanitize_url
from gpu_lpd.utils.atomic_write import LOCK_SUFFIX, PARTIAL_SUFFIX

T = TypeVar("T")


@dataclass(frozen=True)
class ResumeOffset:
    """Where a stream's numbering continues, so that it appends to an earlier run's outputs."""

    next_frame: int = 0  # the first unused frame index
    last_track_id: int = 0  # the highest used track ID
    is_recording: bool = False  # a recording replays its earlier frames


@dataclass(frozen=True, slots=True)
class Source:
    """An image, video or stream. Only `raw_location` uses memory: the other strings are shared."""

    raw_location: str = field(repr=False)  # a URL may hold a password
    is_video: bool
    cwd: str  # workers may have another working directory
    root: str  # the root of the tree that output directories mirror
    has_stem_collision: bool = False  # another input differs from it only in its suffix
    resume_offset: ResumeOffset | None = None  # set for a resumed stream
    stream_name: str | None = None  # from `assign_stream_names`

    @property
    def name(self) -> str:
        """The name used in records and messages."""
        return self.stream_name or (
            sanitize_url(self.raw_location) if self.is_stream else self.raw_location
        )

    @property
    def is_stream(self) -> bool:
        return is_stream_url(self.raw_location)

    @property
    def location(self) -> str:
        """The absolute path or full URL to open."""
        return self.raw_location if self.is_stream else os.path.join(self.cwd, self.raw_location)

    @property
    def relative_path(self) -> Path:
        """The source's path relative to an output directory."""
        if self.is_stream:
            return Path(make_file_name(self.name))
        return Path(os.path.relpath(self.location, self.root))


def dispatch_by_type(
    sources: Iterable[Source],
    process_images: Callable[[Iterator[Source]], Iterable[T]],
    process_video: Callable[[Source], Iterable[T]],
) -> Generator[T]:
    """Process `sources` in order, by type.

    Args:
        sources: Images and videos.
        process_images: Called with each group of consecutive images.
        process_video: Called with each video.

    Yields:
        The items that those calls produce.
    """
    for is_video, group in groupby(sources, key=lambda source: source.is_video):
        if is_video:
            for source in group:
                yield from process_video(source)
        else:
            yield from process_images(group)


@dataclass(frozen=True)
class Inputs:
    """The sources of a run, and what input discovery skipped."""

    sources: list[Source]  # sorted by name
    directories: list[Path]  # the scanned directories, resolved
    root: Path
    skipped_suffix_counts: Counter[str]  # non-media files
    excluded_directories: list[str]  # other jobs' output directories
    from_iterator: bool  # the paths were streamed, such as from another program


def find_inputs(
    paths: Iterable[str | os.PathLike[str]], output_directories: Sequence[Path] = ()
) -> Inputs:
    """Find every image and video at or under `paths`, except in marked output directories.

    Args:
        paths: Files, directories and streams (`URL` or `NAME=URL`). A missing path in an iterator
            becomes an error record, since files may disappear while a long list is generated.
        output_directories: This job's output directories.

    Returns:
        The sources, sorted by name, and what was skipped.

    Raises:
        LpdError: `paths` is a sequence that has a missing path or only non-media files, or two
            inputs have the same name.
    """
    from_iterator = not isinstance(paths, Sequence)
    marked_outputs = [
        directory.resolve()
        for directory in output_directories
        if (directory / OUTPUT_MARKER).exists()
    ]
    walker, directories, input_roots = _DirectoryWalker(), [], set()
    streams: list[tuple[str | None, str]] = []
    names = sorted({os.fspath(path) for path in paths})
    for path in names:
        if stream := parse_stream_argument(path):
            streams.append(stream)
        elif len(names) > 1 and any(
            Path(path).resolve().is_relative_to(output) for output in marked_outputs
        ):
            continue  # a wildcard or `find` matched this job's earlier outputs
        elif os.path.isdir(path):
            directories.append(path)
            input_roots.add(os.path.abspath(path))
        else:
            if not os.path.lexists(path):
                path = sanitize_url(path)  # it may be a mistyped URL
                if not from_iterator:
                    raise LpdError(f"{path}: no such file or directory")
            walker.add_file(
                path, detect_file_type(path) if os.path.exists(path) else FileType.IMAGE
            )
            input_roots.add(os.path.dirname(os.path.abspath(path)))
    if walker.skipped_suffix_counts and not (
        walker.files or streams or directories or from_iterator
    ):
        raise LpdError(f"{path}: not an image or a video")
    walker.walk(directories)

    root = os.path.commonpath(input_roots) if input_roots else walker.cwd
    sources = list(walker.iter_sources(root))
    if streams:
        file_names = [name for file in sources for name in (file.name, str(file.relative_path))]
        urls = assign_stream_names(dict.fromkeys(streams), file_names)
        sources += [
            Source(url, True, walker.cwd, root, stream_name=name) for name, url in urls.items()
        ]
    sources.sort(key=lambda source: source.name)
    resolved_directories = [Path(directory).resolve() for directory in directories]
    excluded = sorted(
        directory
        for directory in walker.marked_directories
        if Path(directory).resolve() not in marked_outputs
    )
    return Inputs(
        sources,
        resolved_directories,
        Path(root),
        walker.skipped_suffix_counts,
        excluded,
        from_iterator,
    )


class _DirectoryWalker:
    """Collects each file once, even if several paths or symlinks lead to its directory."""

    def __init__(self) -> None:
        self.cwd = os.getcwd()
        self.files: dict[str, tuple[str, FileType]] = {}  # by absolute path
        self.skipped_suffix_counts = Counter[str]()
        self.marked_directories: list[str] = []
        self._visited: set[str] = set()

    def add_file(self, path: str, file_type: FileType | None) -> None:
        if file_type is not None:
            self.files.setdefault(os.path.normpath(os.path.join(self.cwd, path)), (path, file_type))
        elif not path.endswith((PARTIAL_SUFFIX, LOCK_SUFFIX)):
            self.skipped_suffix_counts[_get_display_suffix(path)] += 1

    def iter_sources(self, root: str) -> Iterable[Source]:
        image_paths = (
            path for path, (_, file_type) in self.files.items() if file_type is FileType.IMAGE
        )
        duplicate_stems = {
            stem for stem, count in Counter(map(_strip_suffix, image_paths)).items() if count > 1
        }
        for path, (raw_location, file_type) in self.files.items():
            has_stem_collision = (
                _strip_suffix(path) in duplicate_stems or _strip_suffix(path) in self.files
            )
            yield Source(
                raw_location, file_type is FileType.VIDEO, self.cwd, root, has_stem_collision
            )

    def walk(self, directories: list[str]) -> None:
        """Visit real directories before symlinks, so that a directory keeps its real name."""
        stack, links = directories[::-1], list[str]()
        while stack or links:
            for entry in self._scan_directory(stack.pop() if stack else links.pop(0)):
                if not entry.is_symlink():
                    stack.append(entry.path)
                elif not _links_to_ancestor(Path(entry.path)):
                    links.append(entry.path)

    def _scan_directory(self, directory: str) -> list[os.DirEntry[str]]:
        """Add the files in `directory`, and return the subdirectories to visit."""
        real_path = os.path.realpath(directory)
        if real_path in self._visited:
            return []
        self._visited.add(real_path)
        subdirectories = []
        try:
            with os.scandir(directory) as entries:
                for entry in entries:
                    if not (os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()):
                        self.add_file(entry.path, detect_file_type(entry.path))
                    elif os.path.exists(os.path.join(entry, OUTPUT_MARKER)):
                        self.marked_directories.append(entry.path)
                    else:
                        subdirectories.append(entry)
        except OSError:
            self.add_file(directory, FileType.IMAGE)  # yields an error record with the cause
        return sorted(subdirectories, key=lambda entry: entry.name)


def _links_to_ancestor(link: Path) -> bool:
    return link.parent.resolve().is_relative_to(link.resolve())


def _get_display_suffix(path: str) -> str:
    """Return the suffix for the summary. Numeric ones (split archives, rotated logs) are merged."""
    if os.path.basename(path).startswith("._"):
        return "._*"
    suffix = os.path.splitext(path)[1].lower()
    return ".<number>" if suffix[1:].isdigit() else suffix or "no suffix"


def _strip_suffix(path: str) -> str:
    return os.path.splitext(path)[0]
