"""RapidOCR's text recognition network, PP-OCRv6, on ONNX Runtime.

Only the network comes from the `rapidocr` package. Its own wrapper also loads a text detector, pads
every line to 320 px, and does not return the class probabilities that the score needs.
"""

import os
import string
import threading
import weakref
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from gpu_lpd.errors import LpdError
from gpu_lpd.modeling.recognizer import PROVINCES
from gpu_lpd.reading.ctc import search_beams
from gpu_lpd.reading.line_ocr.line_reader import LINE_HEIGHT
from gpu_lpd.reading.texts import latinize

ALPHABET = ("", *string.digits, *string.ascii_uppercase, *PROVINCES)  # "" is blank or a separator

_NETWORK_PATH = "models/PP-OCRv6_rec_small.onnx"
_Q_PRIOR_FACTOR = 10  # the network was trained on prose, where Q is rare, and reads it as O
_MIN_LINE_WIDTH = 224  # px; the network was trained on padded lines
_BATCH_SIZE = 4  # the network's output takes 2 MB per line
_readers: "weakref.WeakSet[RapidReader]" = weakref.WeakSet()


def is_rapid_ocr_installed() -> bool:
    """Return whether the `ocr` extra is installed."""
    return _find_network() is not None


class RapidReader:
    """A picklable, thread-safe `LineReader` that loads its network on first use.

    Args:
        threads: The number of cores that one call may use.

    Raises:
        LpdError: The `ocr` extra is not installed.
    """

    def __init__(self, *, threads: int = 1) -> None:
        if (path := _find_network()) is None:
            raise LpdError('RapidReader needs the ocr extra: pip install ".[ocr]"')
        self._path, self._threads = path, threads
        self._lock = threading.Lock()
        self._session: Any = None
        _readers.add(self)

    def __getstate__(self) -> dict[str, int]:
        return {"threads": self._threads}

    def __setstate__(self, state: dict[str, int]) -> None:
        RapidReader.__init__(self, **state)

    def __call__(self, lines: Sequence[np.ndarray]) -> list[tuple[str, float]]:
        batches = (
            lines[start : start + _BATCH_SIZE] for start in range(0, len(lines), _BATCH_SIZE)
        )
        return [
            search_beams(probabilities, ALPHABET)[0]
            for batch in batches
            for probabilities in self._compute_probabilities(batch)
        ]

    def _compute_probabilities(self, lines: Sequence[np.ndarray]) -> np.ndarray:
        """Return float32 (n, steps, classes), for the classes of `ALPHABET`."""
        with self._lock:
            if self._session is None:
                self._load_network()
        width = max(_MIN_LINE_WIDTH, *(line.shape[1] for line in lines))
        tensor = np.zeros((len(lines), 3, LINE_HEIGHT, width), np.float32)
        for planes, line in zip(tensor, lines, strict=True):
            planes[..., : line.shape[1]] = line.transpose(2, 0, 1) / np.float32(127.5) - 1
        (outputs,) = self._session.run(None, {"x": tensor})
        probabilities = outputs[..., self._used_classes] @ self._class_mapping
        probabilities[..., 0] = np.maximum(1 - probabilities.sum(axis=-1), 0)
        probabilities[..., ALPHABET.index("Q")] *= _Q_PRIOR_FACTOR
        return probabilities / probabilities.sum(axis=-1, keepdims=True)

    def _load_network(self) -> None:
        # Without this, the import stores a device ID and starts a thread that uploads events.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime  # type: ignore[import-untyped, unused-ignore]

        onnxruntime.disable_telemetry_events()  # on Windows, or if the caller imported it first
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._threads
        session = onnxruntime.InferenceSession(self._path, options, ["CPUExecutionProvider"])
        symbols = ["", *session.get_modelmeta().custom_metadata_map["character"].splitlines()]
        indices = {character: index for index, character in enumerate(ALPHABET)}
        classes = np.array([indices.get(_map_symbol(symbol), 0) for symbol in symbols])
        self._used_classes = np.flatnonzero(classes)
        self._class_mapping = np.eye(len(ALPHABET), dtype=np.float32)[classes[self._used_classes]]
        self._session = session


def _find_network() -> Path | None:
    package = find_spec("rapidocr")
    if not (package and package.origin and find_spec("onnxruntime")):
        return None
    path = Path(package.origin).parent / _NETWORK_PATH
    return path if path.is_file() else None


def _map_symbol(symbol: str) -> str:
    """Return the plate character for one of the network's symbols. An accent is usually a bolt."""
    if symbol == "l":
        return "I"
    return latinize(symbol) if symbol.isalnum() else ""


def _reset_locks() -> None:
    """A forked child would otherwise inherit a lock that a thread of its parent holds."""
    for reader in _readers:
        reader._lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_locks)
