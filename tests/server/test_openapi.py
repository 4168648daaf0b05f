"""Schemathesis finds no 5xx, and no response that contradicts the OpenAPI document."""

import base64

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)
from support.api_server import IMAGE_PATHS, SMALL_JPEG, TIMEOUT_SECONDS

CHECKS = [
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_schema_conformance,
]


@pytest.fixture(scope="module")
def schema(real_client):
    schema = schemathesis.openapi.from_dict(real_client.get("/openapi.json").json())
    schema.validate()
    return schema


@pytest.fixture(autouse=True)
def bypass_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def check_case(case, client):
    return case.call_and_validate(base_url=client.url, checks=CHECKS, timeout=TIMEOUT_SECONDS)


@pytest.mark.parametrize("mode", GenerationMode)
@pytest.mark.parametrize("path", IMAGE_PATHS)
def test_generated_request_conforms_to_document(real_client, schema, path, mode):
    @settings(
        max_examples=20,
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(schema[path]["POST"].as_strategy(generation_mode=mode), st.booleans())
    def check(case, has_image):
        if has_image and isinstance(case.body, dict):  # or no request would reach the options
            case.body["upload"] = base64.b64encode(SMALL_JPEG).decode()
        check_case(case, real_client)

    check()


@pytest.mark.parametrize("path", [*IMAGE_PATHS, "/v1/image/alpr"])
def test_response_with_plate_conforms_to_document(real_client, schema, car_jpeg, path):
    case = schema[path]["POST"].Case(body={"upload": car_jpeg}, media_type="multipart/form-data")
    assert check_case(case, real_client).status_code == 200


@pytest.mark.parametrize("path", ["/healthz", "/metrics"])
def test_get_response_conforms_to_document(real_client, schema, path):
    assert check_case(schema[path]["GET"].Case(), real_client).status_code == 200
