"""License plate detection with HOG + SVM, on CUDA or NumPy with bit-identical results."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpu_lpd.errors import DeviceError, ImageError, LabelError, LpdError, ModelError

if TYPE_CHECKING:
    from gpu_lpd.detector import Detector
    from gpu_lpd.geometry.boxes import Plate
    from gpu_lpd.jobs.batch import detect_folder
    from gpu_lpd.jobs.redact import redact_folder
    from gpu_lpd.media.crops import crop
    from gpu_lpd.media.drawing import draw
    from gpu_lpd.media.image_decoding import read_pages
    from gpu_lpd.media.masking import cover
    from gpu_lpd.modeling.model import Model, load_model
    from gpu_lpd.reading import PlateReader
    from gpu_lpd.settings import Settings

    __version__: str

__all__ = [
    "Detector",
    "DeviceError",
    "ImageError",
    "LabelError",
    "LpdError",
    "Model",
    "ModelError",
    "Plate",
    "PlateReader",
    "Settings",
    "cover",
    "crop",
    "detect_folder",
    "draw",
    "load_model",
    "read_pages",
    "redact_folder",
]

# Imported on first use, so that `gpu-lpd --help` does not wait for NumPy and OpenCV.
_DEFINING_MODULES = {
    "Detector": "detector",
    "Model": "modeling.model",
    "Plate": "geometry.boxes",
    "PlateReader": "reading",
    "Settings": "settings",
    "cover": "media.masking",
    "crop": "media.crops",
    "detect_folder": "jobs.batch",
    "draw": "media.drawing",
    "load_model": "modeling.model",
    "read_pages": "media.image_decoding",
    "redact_folder": "jobs.redact",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("gpu-lpd")
    if name not in _DEFINING_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_DEFINING_MODULES[name]}"), name)
