"""Frames, the input of a backend: zero-copy views of a caller's host or GPU array."""

import sys
from typing import Any

import cv2
import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from gpu_lpd.errors import ImageError

Frame = Any
"""A uint8 NumPy or CuPy array with any strides: (h, w) gray, or (h, w, 3) BGR."""

_CHANNEL_COUNTS = (1, 3, 4)


def as_array_view(array: Any) -> Any:
    """View one image of any array library as (h, w) or (h, w, c), keeping its channel order.

    Args:
        array: uint8, with shape (h, w), (h, w, c) or (c, h, w), where c is 1, 3 or 4.

    Returns:
        A NumPy array, or a CuPy array if `array` is on a GPU. No pixel is copied.

    Raises:
        ImageError: The dtype or the shape is not supported.
    """
    view = view_array(array)
    if view.ndim == 2 or (view.ndim == 3 and view.shape[2] in _CHANNEL_COUNTS):
        return view
    if is_channels_first(view):
        return view.transpose(1, 2, 0)
    advice = ": pass a batch to detect_batch" if view.ndim == 4 else ""
    raise ImageError(
        "expected a shape (h, w), (h, w, c) or (c, h, w) with c = 1, 3 or 4, "
        f"got {view.shape}{advice}"
    )


def is_channels_first(array: Any) -> bool:
    """Whether a NumPy or CuPy array is (c, h, w). A shape that fits both layouts is (h, w, c)."""
    shape = array.shape
    return len(shape) == 3 and shape[0] in _CHANNEL_COUNTS and shape[2] not in _CHANNEL_COUNTS


def view_array(array: Any) -> Any:
    """View a uint8 array of any library and shape as a NumPy array, or on a GPU as a CuPy array.

    Raises:
        ImageError: The dtype is not uint8.
    """
    if hasattr(array, "requires_grad"):
        _check_tensor_dtype(array)
    view = _convert_array(array)
    if view.dtype != np.uint8:
        raise _make_dtype_error(view.dtype, '.astype("uint8")')
    return view


def _check_tensor_dtype(tensor: Any) -> None:
    """Check before converting: PyTorch exports neither bfloat16 nor a tensor with a gradient."""
    if not str(tensor.dtype).endswith("uint8"):
        raise _make_dtype_error(tensor.dtype, ".to(torch.uint8)")


def _make_dtype_error(dtype: Any, cast: str) -> ImageError:
    message = f"expected an array of uint8 in [0, 255], got {dtype}"
    if "float" in str(dtype):
        message += f": convert values from 0 to 1 with (image * 255).round().clip(0, 255){cast}"
    return ImageError(message)


def _convert_array(array: Any) -> Any:
    if isinstance(array, np.ndarray):
        return np.asarray(array)
    if isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ())):
        return array
    from gpu_lpd.backends.cuda.arrays import is_device_array, view_as_cupy

    if is_device_array(array):
        return view_as_cupy(array)
    return np.asarray(array) if hasattr(array, "__array__") else np.from_dlpack(array)


def get_frame_size(frame: Frame) -> tuple[int, int]:
    """Return the width and height in pixels."""
    return frame.shape[1], frame.shape[0]


def get_frame_area(frame: Frame) -> int:
    """Return the pixel count."""
    return frame.shape[0] * frame.shape[1]


def to_host(frame: Frame) -> np.ndarray:
    """Return the frame as a NumPy array, downloading it if it is on a GPU."""
    if isinstance(frame, np.ndarray):
        return frame
    from gpu_lpd.backends.cuda.arrays import download_array

    return download_array(frame)


def to_host_gray(frame: Frame) -> np.ndarray:
    """Return the frame as a (h, w) uint8 NumPy array, converted exactly as in the kernels."""
    pixels = to_host(frame)
    if pixels.ndim == 2:
        return pixels
    if not pixels.size:
        return pixels[..., 0]
    # OpenCV would first copy a view whose channels are reversed or strided, at ten times the cost.
    if pixels.strides[1] == 1:  # planar
        return cv2.cvtColor(cv2.merge([pixels[..., i] for i in range(3)]), cv2.COLOR_BGR2GRAY)
    if pixels.strides[2] < 0:
        return cv2.cvtColor(_restore_alpha_view(pixels[..., ::-1]), cv2.COLOR_RGB2GRAY)
    return cv2.cvtColor(_restore_alpha_view(pixels), cv2.COLOR_BGR2GRAY)


def _restore_alpha_view(pixels: np.ndarray) -> np.ndarray:
    """Widen a view of the first three of four channels to all four. Return others unchanged."""
    if pixels.strides[1:] != (4, 1) or not isinstance(pixels.base, np.ndarray):
        return pixels
    if byte_bounds(pixels)[1] >= byte_bounds(pixels.base)[1]:  # no byte follows the last pixel
        return pixels
    return as_strided(pixels, (*pixels.shape[:2], 4), writeable=False)
