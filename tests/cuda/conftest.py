import sys

import pytest
from support.emulator import Emulator

from gpu_lpd.backends.cuda import list_device_names
from gpu_lpd.errors import DeviceError


@pytest.fixture
def emulate(monkeypatch):
    """Return a function that installs an `Emulator` as the `cupy` module."""

    def install(*arguments, **settings):
        monkeypatch.setitem(sys.modules, "cupy", Emulator(*arguments, **settings))
        return sys.modules["cupy"]

    return install


@pytest.fixture(params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def cupy(request, emulate):
    """Run the test on the emulator, and again on a real GPU if there is one."""
    if request.param == "emulator":
        return emulate()
    try:
        list_device_names()
    except DeviceError as error:
        pytest.skip(str(error))
    return sys.modules["cupy"]
