"""Crops of real plates and of non-plates, with their labels, and the file that holds them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from gpu_lpd.jobs.training.recognizer.samples import CROP_SIZE, MAX_TEXT_LENGTH
from gpu_lpd.reading import fold

_JPEG_QUALITY = 93  # keeps the file small enough to copy to a GPU machine


@dataclass(frozen=True)
class RealCrops:
    """Parallel arrays, with one entry per crop.

    Attributes:
        crops: uint8 (n, height, width), of `samples.CROP_SIZE`.
        texts: Strings; empty for crops that show no plate.
        roles: `train` and `validation` for plates; `uncertain` for plates with an unreliable label;
            `negative` for false detections; `background` for regions that rendered plates are
            pasted on.
        boundaries: int16 (n, MAX_TEXT_LENGTH + 1). The columns before, between and after the
            characters of a plate that can be spliced, padded with zeros.
    """

    crops: np.ndarray
    texts: np.ndarray
    roles: np.ndarray
    boundaries: np.ndarray

    @classmethod
    def from_entries(cls, entries: Sequence[tuple[np.ndarray, str, str]]) -> Self:
        """Collect (crop, text, role) triples, without boundaries."""
        return cls(
            np.array([crop for crop, _, _ in entries], np.uint8).reshape(-1, *CROP_SIZE[::-1]),
            np.array([text for _, text, _ in entries], str),
            np.array([role for _, _, role in entries], str),
            np.zeros((len(entries), MAX_TEXT_LENGTH + 1), np.int16),
        )

    def select(self, *roles: str) -> Self:
        """Return the entries that have one of `roles`."""
        return self.take(np.isin(self.roles, roles))

    def take(self, mask: np.ndarray) -> Self:
        """Return the entries at which the bool (n,) `mask` is true."""
        return type(self)(
            self.crops[mask], self.texts[mask], self.roles[mask], self.boundaries[mask]
        )

    def drop_validation_texts(self) -> Self:
        """Mark as `uncertain` each training plate whose text is also in the validation split."""
        folded_texts = np.array([fold(text) for text in self.texts])
        is_shared = np.isin(folded_texts, folded_texts[self.roles == "validation"])
        roles = np.where(is_shared & (self.roles == "train"), "uncertain", self.roles)
        return replace(self, roles=roles)

    def save(self, path: Path) -> None:
        """Write the `.npz` file at `path`, with each crop as a JPEG."""
        options = [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY, cv2.IMWRITE_JPEG_OPTIMIZE, 1]
        jpegs = [cv2.imencode(".jpg", crop, options)[1] for crop in self.crops]
        ends = np.cumsum([len(jpeg) for jpeg in jpegs])
        np.savez_compressed(
            path,
            jpegs=np.concatenate(jpegs),
            ends=ends,
            texts=self.texts,
            roles=self.roles,
            boundaries=self.boundaries,
        )

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a file that `save` wrote."""
        with np.load(path) as arrays:
            jpegs = np.split(arrays["jpegs"], arrays["ends"][:-1])
            crops = np.array([cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE) for jpeg in jpegs])
            return cls(crops, arrays["texts"], arrays["roles"], arrays["boundaries"])
