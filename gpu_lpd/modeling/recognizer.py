"""The quantized plate recognizer: its architecture, its alphabet and its `.npz` file.

The recognizer is a plain convolutional network with a CTC output. It reads a whole rectified
plate. The steps of its top output row precede those of its bottom row, so one sequence covers
plates of one and two rows.
"""

import hashlib
import json
import math
import string
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self
from zipfile import BadZipFile

import numpy as np

from gpu_lpd.errors import ModelError
from gpu_lpd.modeling.cascade import QuantizedLayer
from gpu_lpd.utils.atomic_write import replacing

PATCH_SIZE = (128, 48)
"""Width and height of the input patch in pixels, without its 1 px border."""
PLATE_SIZE = (104, 38)
"""Width and height of the detected plate, centered in the patch."""
CENTER_SIZE = (88, 28)
"""Width and height of the region whose mean and mean deviation normalize the patch."""

PROVINCES = "京津冀晋蒙辽吉黑沪苏浙皖闽赣鲁豫鄂湘粤桂琼渝川贵云藏陕甘青宁新"
CHINESE_SUFFIXES = "学警挂港澳领使"
MOROCCAN_LETTERS = "أبجدهوزحطيشم"
BLANK, UNREADABLE = "_", "?"
"""The CTC blank, and the class that stands for characters that are hidden or cut off."""
LATIN_CHARACTERS = string.digits + string.ascii_uppercase
ALPHABET = BLANK + LATIN_CHARACTERS + PROVINCES + CHINESE_SUFFIXES + MOROCCAN_LETTERS + UNREADABLE
CLASS_COUNT = len(ALPHABET)
STEPS_PER_POSITION = 2
"""CTC steps that each position of the last layer predicts, in consecutive channels."""
STEP_COUNT = 64
LOGIT_BITS = 8
"""Logits are in units of 1/256."""

DEFAULT_PATH = Path(__file__).parents[1] / "models" / "recognizer.npz"
_FORMAT, _VERSION = "gpu-lpd recognizer", 1
_LAYER_ARRAYS = ("weights", "biases", "shifts")


class LayerShape(NamedTuple):
    """A convolution's geometry. Each pair is (rows, columns)."""

    input_channels: int
    output_channels: int
    kernel: tuple[int, int] = (3, 3)
    stride: tuple[int, int] = (1, 1)
    padding: tuple[int, int] = (1, 1)
    """Zeros, except in the first layer, which reads the patch's border."""


LAYER_SHAPES = (
    LayerShape(1, 16, kernel=(4, 4), stride=(2, 2)),
    LayerShape(16, 32, stride=(2, 2)),
    LayerShape(32, 48),
    LayerShape(48, 80, stride=(2, 1)),
    LayerShape(80, 80),
    LayerShape(80, 192, stride=(3, 2), padding=(0, 1)),
    LayerShape(192, 192),
    LayerShape(192, 192, kernel=(1, 3), padding=(0, 1)),
    LayerShape(192, 192),
    LayerShape(192, 192, kernel=(1, 3), padding=(0, 1)),
    LayerShape(192, STEPS_PER_POSITION * CLASS_COUNT, kernel=(1, 1), padding=(0, 0)),
)


@dataclass(frozen=True, eq=False)
class Recognizer:
    """The integer weights of the layers in `LAYER_SHAPES`.

    Attributes:
        layers: Each has int8 weights (kernel rows, kernel columns, inputs, outputs). All outputs
            but the last layer's are clipped to 0..255.
        temperature: Divides the logits before the softmax, which calibrates text probabilities.

    Raises:
        ModelError: A layer has the wrong shape or dtype, or its sums can exceed 2^24.
    """

    layers: tuple[QuantizedLayer, ...]
    temperature: float = 1.0

    def __post_init__(self) -> None:
        if not 0 < self.temperature < math.inf:
            raise ModelError(f"temperature must be positive and finite, got {self.temperature}")
        if len(self.layers) != len(LAYER_SHAPES):
            raise ModelError(f"a recognizer has {len(LAYER_SHAPES)} layers, got {len(self.layers)}")
        for index, (layer, shape) in enumerate(zip(self.layers, LAYER_SHAPES, strict=True)):
            expected = (*shape.kernel, shape.input_channels, shape.output_channels)
            if layer.weights.shape != expected:
                raise ModelError(
                    f"layer {index}: weights must have shape {expected}, got {layer.weights.shape}"
                )
            if not layer.is_valid():
                raise ModelError(
                    f"layer {index}: expected int8 weights, one int32 bias and one shift in "
                    "[0, 24] per output, and sums below 2^24"
                )

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the weights and the temperature, in hexadecimal."""
        return hashlib.sha256(b"".join(a.tobytes() for a in self._serialize().values())).hexdigest()

    def save(self, path: str | Path) -> None:
        """Write the recognizer to the `.npz` file at `path`, atomically."""
        with replacing(Path(path)) as partial_path, partial_path.open("wb") as file:
            np.savez(file, allow_pickle=False, **self._serialize())

    def _serialize(self) -> dict[str, np.ndarray]:
        header = {"format": _FORMAT, "version": _VERSION, "temperature": float(self.temperature)}
        return {"header": np.array(json.dumps(header))} | {
            f"layer{index}.{name}": getattr(layer, name)
            for index, layer in enumerate(self.layers)
            for name in _LAYER_ARRAYS
        }

    @classmethod
    def load(cls, path: str | Path = DEFAULT_PATH) -> Self:
        """Read a recognizer file; by default, the one in the package.

        Raises:
            ModelError: The file is unreadable, is not a recognizer, or has a newer format.
        """
        try:
            with Path(path).open("rb") as file, np.load(file) as arrays:
                header = json.loads(str(arrays["header"]))
                if header["format"] != _FORMAT:
                    raise ModelError(f"format must be {_FORMAT!r}, got {header['format']!r}")
                if header["version"] > _VERSION:
                    raise ModelError(f"version must be at most {_VERSION}, got {header['version']}")
                layers = tuple(
                    QuantizedLayer(*(arrays[f"layer{index}.{name}"] for name in _LAYER_ARRAYS))
                    for index in range(len(LAYER_SHAPES))
                )
            return cls(layers, header["temperature"])
        except (
            ModelError,
            OSError,
            EOFError,
            KeyError,
            TypeError,
            ValueError,
            BadZipFile,
        ) as error:
            raise ModelError(f"cannot load the recognizer {path}: {error}") from error
