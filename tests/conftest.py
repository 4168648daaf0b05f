import os

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # tests import ONNX Runtime themselves, too

NVRTC_TEST_FILES = "test_compilation.py", "test_kernel_work.py"


@pytest.fixture(scope="session", autouse=True)
def check_repository_root_unchanged(pytestconfig):
    """Fail the session if a test writes to the default working directory instead of `tmp_path`."""

    def list_entries():
        return {path.name for path in pytestconfig.rootpath.glob("[!._]*")}

    before = list_entries()
    yield
    created = list_entries() - before
    assert not created, f"tests created {sorted(created)} in the repository root"


def pytest_ignore_collect(collection_path, config):
    """With `-m gpu`, import only the tests that use a GPU, so that no extra is required."""
    if config.option.markexpr.startswith("gpu") and collection_path.match("tests/server"):
        return True  # its conftest imports the serve extra
    if not (config.option.markexpr.startswith("gpu") and collection_path.name.startswith("test_")):
        return None
    uses_gpu = (
        collection_path.parent.name == "cuda" and collection_path.name not in NVRTC_TEST_FILES
    )
    return None if uses_gpu else True
