"""The arguments of a redaction job, and the shell command that repeats it with corrections."""

import hashlib
import os
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from gpu_lpd.media.data_urls import encode_data_url
from gpu_lpd.media.image_decoding import read_size
from gpu_lpd.settings import RegionLike, load_region
from gpu_lpd.utils.atomic_write import PathName, replacing


@dataclass(frozen=True, kw_only=True)
class RedactionArguments:
    """The arguments of `redact_folder` that affect the copies, other than inputs and detection."""

    output_directory: Path
    style: str
    margin: float
    always: Sequence[RegionLike]
    never: Sequence[RegionLike]
    keep_metadata: bool

    def format_command(self, paths: PathName | Iterable[PathName], report_path: Path) -> str:
        """Format the POSIX shell command that redacts `paths` again, up to the value of `--from`.

        An area that is an array has no file for the command to name, so it is saved as a PNG
        beside `report_path`.
        """
        if isinstance(paths, str | os.PathLike):
            paths = [paths]
        input_names = [_escape_leading_dash(os.fspath(path)) for path in paths]
        prefix = f"cd {_quote_words([str(Path.cwd())])} && "
        if not isinstance(paths, Sequence):  # from stdin; the list may exceed ARG_MAX
            prefix += f"printf '%s\\0' {_quote_words(input_names)} | "
            input_names = ["-"]
        words = ["gpu-lpd", "redact", *input_names, "-o", str(self.output_directory)]
        words += ["--style", self.style, "--margin", str(self.margin)]
        for option, areas in (("--always", self.always), ("--never", self.never)):
            for area in areas:
                words += [option, _format_area(area, report_path)]
        if self.keep_metadata:
            words.append("--keep-metadata")
        return prefix + _quote_words([*words, "--overwrite", "--from"])

    def serialize_areas(self) -> list[dict[str, Any]]:
        """Describe each area for the page in drawing order: `always` takes precedence."""
        return [
            {"kind": kind} | _serialize_area(area)
            for kind, areas in (("never", self.never), ("always", self.always))
            for area in areas
        ]


def _escape_leading_dash(name: str) -> str:
    return f"./{name}" if name.startswith("-") else name


def _quote_words(words: Iterable[str]) -> str:
    return " ".join(map(_quote_word, words))


def _quote_word(word: str) -> str:
    """Quote `word`, escaping control characters and non-UTF-8 bytes, which a clipboard alters."""
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"


def _get_box(area: RegionLike) -> list[int] | None:
    """Return x, y, width and height if `area` is a box, and None if it is a mask."""
    values = np.asarray(area)
    return [round(value) for value in values.tolist()] if values.ndim == 1 else None


def _serialize_area(area: RegionLike) -> dict[str, Any]:
    if box := _get_box(area):
        return {"box": box}
    return {"maskUrl": encode_data_url(_encode_mask(area), "image/png")}


def _format_area(area: RegionLike, report_path: Path) -> str:
    if isinstance(area, str | os.PathLike):
        return os.fspath(area)
    if box := _get_box(area):
        return ",".join(map(str, box))
    png = _encode_mask(area)
    mask_path = report_path.with_suffix(f".mask-{hashlib.sha256(png).hexdigest()[:8]}.png")
    with replacing(mask_path) as temporary_path:
        temporary_path.write_bytes(png)
    return str(mask_path)


def _encode_mask(area: RegionLike) -> bytes:
    """Encode a mask, or the mask file at a path, as a binary PNG of the same size."""
    is_path = isinstance(area, str | os.PathLike)
    width, height = read_size(str(area)) if is_path else np.asarray(area).shape[::-1]
    mask = load_region(area).rasterize(slice(None), slice(None), width, height)
    return cv2.imencode(".png", mask.astype(np.uint8) * 255)[1].tobytes()
