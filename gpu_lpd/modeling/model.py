"""`Model`: a trained fixed-point detector, stored as an `.npz` file (see docs/models.md)."""

import hashlib
import math
import zipfile
import zlib
from dataclasses import dataclass
from functools import cached_property
from importlib import resources
from itertools import pairwise
from pathlib import Path

import numpy as np

from gpu_lpd.errors import ModelError
from gpu_lpd.geometry.quad_params import HALF_PIXEL, QUAD_FRACTION_BITS
from gpu_lpd.modeling.cascade import CascadeStage
from gpu_lpd.modeling.fixed_point import MAX_EXACT_SUM
from gpu_lpd.modeling.hog_config import HogConfig
from gpu_lpd.modeling.mlp import RegressionHead, ScoreHead
from gpu_lpd.modeling.serialization import deserialize_model_fields, serialize_model
from gpu_lpd.modeling.validation import (
    check_array,
    check_exact_sums,
    check_integer,
    check_length,
    check_range,
)
from gpu_lpd.utils.atomic_write import replacing

BUILTIN_MODEL_NAMES = ("default", "paper")
MAX_TEMPLATES = 16
MAX_WINDOW_SIDE = 256
MAX_OCTAVE_BONUS = (1 << 20) - 1


@dataclass(frozen=True, kw_only=True, eq=False)
class Model:
    """Linear SVM templates over one HOG window, and optional networks that refine their proposals.

    Raises:
        ModelError: A field is invalid.
    """

    hog_config: HogConfig
    weights: np.ndarray
    """int8 (templates, block rows, block columns, channels), with one quantization scale."""
    biases: np.ndarray
    """int32 (templates,)."""
    template_axes: np.ndarray
    """int32 (templates, 4): (ux, uy, vx, vy) of each template's plate, centered in the window."""

    stride: int
    """The default sliding-window stride in pixels."""
    scales: tuple[float, ...]
    """The pyramid's scale factors relative to the zoomed image, in descending order."""
    pad: int = 0
    """The replicated border around each pyramid level, in pixels."""
    min_image_pixels: int = 0
    """A smaller image is upscaled toward this pixel count, by a factor of at most 2."""
    max_image_pixels: int = 4_000_000
    """A larger image is downscaled to this pixel count."""

    min_score: int
    """The minimum score of a proposal."""
    octave_bonus: int = 0
    """Added to a window's score per octave of its level. Each octave has a quarter as many windows
    as the previous one, and therefore fewer chance high scores."""
    keep_score: int = 0
    """Every post-NMS proposal with at least this score is passed to the MLP stages."""
    top_k: int = 0
    """The number of other proposals passed to the MLP stages, per megapixel of the finest level."""
    stages: tuple[CascadeStage, ...] | tuple[RegressionHead | ScoreHead, ...] = ()
    """The refinement stages, in order. A `CascadeStage` has its own `keep_score` and `top_k`."""
    vote_margin: int = 0
    """If nonzero, box voting averages the overlapping boxes that score within this margin."""

    calibration: tuple[float, float]
    """The slope and offset that convert a final integer score to a logit."""
    threshold: float
    """The default minimum score of a reported plate, in [0, 1]."""
    cautious_threshold: float
    """The lower threshold for redaction, where a miss costs more than a false positive."""

    def __post_init__(self) -> None:
        self.hog_config.validate()
        self._validate_templates()
        self._validate_pyramid()
        self._validate_scoring()

    def _validate_templates(self) -> None:
        check_array("weights", self.weights, np.int8, (None, None, None, self.hog_config.channels))
        template_count = len(self.weights)
        check_range("the number of templates", template_count, 1, MAX_TEMPLATES)
        check_array("biases", self.biases, np.int32, (template_count,))
        check_array("template_axes", self.template_axes, np.int32, (template_count, 4))
        window_width, window_height = self.window_size
        check_range("the window width in pixels", window_width, 1, MAX_WINDOW_SIDE)
        check_range("the window height in pixels", window_height, 1, MAX_WINDOW_SIDE)
        check_exact_sums("weights", self.weights.reshape(template_count, -1).T, self.biases)

    def _validate_pyramid(self) -> None:
        check_integer("stride", self.stride, 1)
        check_integer("pad", self.pad, 0, (min(self.window_size) - 1) // 2)
        if not (self.scales and all(a > b for a, b in pairwise((*self.scales, 0)))):
            raise ModelError(
                f"scales must be non-empty, positive and strictly descending, got {self.scales}"
            )
        check_range("max_image_pixels", self.max_image_pixels, 1)
        check_range("min_image_pixels", self.min_image_pixels, 0, self.max_image_pixels)

    def _validate_scoring(self) -> None:
        check_integer("min_score", self.min_score)
        check_range("octave_bonus", self.octave_bonus, 0, MAX_OCTAVE_BONUS)
        check_integer("keep_score", self.keep_score)
        check_integer("top_k", self.top_k, 0)
        if len({isinstance(stage, CascadeStage) for stage in self.stages}) > 1:
            stage_types = ", ".join(type(stage).__name__ for stage in self.stages)
            raise ModelError(f"stages must be all cascade stages or all MLPs, got {stage_types}")
        check_integer("vote_margin", self.vote_margin, 0, MAX_EXACT_SUM - 1)
        check_length("calibration", self.calibration, 2)
        if not self.calibration[0] > 0:
            raise ModelError(f"the calibration slope must be > 0, got {self.calibration[0]}")
        check_range("threshold", self.threshold, 0, 1)
        check_range("cautious_threshold", self.cautious_threshold, 0, self.threshold)

    @property
    def window_size(self) -> tuple[int, int]:
        """The width and height of the sliding window in pixels."""
        _, rows, columns, _ = self.weights.shape
        return self.hog_config.compute_span(columns), self.hog_config.compute_span(rows)

    @property
    def plate_widths(self) -> np.ndarray:
        """The width in pixels of each template's plate: float (templates,)."""
        half_widths = np.hypot(self.template_axes[:, 0], self.template_axes[:, 1])
        return 2 * half_widths / (1 << QUAD_FRACTION_BITS)

    @cached_property
    def box_padding(self) -> int:
        """The padding added to each side of a quad's bounds before rounding, in 1/256 px.

        Cascade stages regress the corners onto the plate's edge, so the box is padded to include
        every pixel that the plate touches. Other models regress the box itself.
        """
        return HALF_PIXEL if any(isinstance(stage, CascadeStage) for stage in self.stages) else 0

    def compute_probability(self, score: int) -> float:
        """Convert a final integer score to [0, 1]. All backends share this floating-point step."""
        slope, offset = self.calibration
        odds = math.exp(min(slope * score + offset, 700))
        return float(f"{odds / (1 + odds):.10g}")

    @cached_property
    def digest(self) -> str:
        """The SHA-256 digest of the serialized model."""
        arrays = serialize_model(self).values()
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()

    def save(self, path: str | Path) -> None:
        """Write the model to `path` atomically."""
        with replacing(Path(path)) as temporary_path, temporary_path.open("wb") as file:
            np.savez_compressed(file, allow_pickle=False, **serialize_model(self))


def load_model(name: str | Path) -> Model:
    """Load a built-in model or a model file.

    Args:
        name: `default`, `paper`, or the path of an `.npz` file.

    Returns:
        The validated model.

    Raises:
        ModelError: The file is missing, corrupt, in a newer format, or has an invalid field.
    """
    source = (
        resources.files("gpu_lpd.models") / f"{name}.npz"
        if name in BUILTIN_MODEL_NAMES
        else Path(name)
    )
    try:
        with source.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            return Model(**deserialize_model_fields(arrays))
    except FileNotFoundError:
        raise ModelError(
            f"{name}: no such file, and not a built-in model ({', '.join(BUILTIN_MODEL_NAMES)})"
        ) from None
    except ModelError as error:
        raise ModelError(f"{name}: {error}") from None
    except OSError as error:
        raise ModelError(f"{name}: {error.strerror or 'the file is corrupt'}") from None
    except _PARSE_ERRORS as error:
        raise ModelError(f"{name}: corrupt, or not a gpu-lpd model ({error})") from None


_PARSE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
)
