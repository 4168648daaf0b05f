import pytest
from support.api_server import encode_image, render_car, run_fake_server, run_server_process


@pytest.fixture(scope="session")
def car_jpeg():
    return encode_image(render_car(), quality=92)


@pytest.fixture(scope="session")
def real_client():
    """A client of the real command, with two worker processes."""
    with run_server_process("--workers=2") as (_, client):
        yield client


@pytest.fixture(scope="session")
def fake_client():
    with run_fake_server(max_body_mb=3, max_megapixels=1) as client:
        yield client
