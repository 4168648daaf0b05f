"""Report the installed versions, devices and extras, and how to install the missing ones."""

import platform
from importlib.metadata import version
from importlib.util import find_spec

import cv2

from gpu_lpd.backends.cuda import list_device_names
from gpu_lpd.detector import Detector
from gpu_lpd.errors import DeviceError
from gpu_lpd.utils.cpu_threads import count_usable_cores

_MODULES_BY_EXTRA = {
    "video": "av",
    "heic": "pillow_heif",
    "dask": "distributed",
    "report": "matplotlib",
    "ocr": "rapidocr",
}


def collect_diagnostics() -> dict[str, str]:
    """Probe the installation. CUDA is initialized exactly as `--device cuda` initializes it.

    Returns:
        One line of text for each component, keyed by the component's name.
    """
    libraries = f"NumPy {version('numpy')}, OpenCV {cv2.__version__}, Pillow {version('pillow')}"
    diagnostics = {
        "gpu-lpd": version("gpu-lpd"),
        "python": f"{platform.python_version()}, {libraries}",
        "cpu": f"{count_usable_cores()} usable cores",
    }
    try:
        device = Detector(device="cuda").device
    except DeviceError as error:
        device, diagnostics["cuda"] = "cpu", f"unavailable: {error}"
    else:
        diagnostics |= {f"cuda:{index}": name for index, name in enumerate(list_device_names())}
    diagnostics["auto"] = f"uses {device}"
    for extra, module in _MODULES_BY_EXTRA.items():
        diagnostics[extra] = (
            "installed" if find_spec(module) else f'missing: pip install ".[{extra}]"'
        )
    return diagnostics
