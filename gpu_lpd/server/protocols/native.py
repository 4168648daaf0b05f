"""Our own API: the results of `detect --read` and of `redact`."""

from dataclasses import replace
from functools import partial
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response

from gpu_lpd.errors import LpdError
from gpu_lpd.media.masking import DEFAULT_MASK_MARGIN, Masker
from gpu_lpd.server.forms import Form
from gpu_lpd.server.pipeline import Pipeline
from gpu_lpd.server.protocols import Endpoint, RunTask

_MAX_MARGIN = 10  # plate heights


def create_endpoints() -> list[Endpoint]:
    return [
        Endpoint(("/v1/detect",), _detect_plates, format_error),
        Endpoint(("/v1/redact",), _redact_image, format_error),
    ]


def format_error(status: int, message: str) -> dict[str, Any]:
    return {"error": message}


async def _detect_plates(form: Form, run_task: RunTask) -> Response:
    _reject_unknown_options(form, ())
    pages = await run_task(partial(Pipeline.recognize_plates, data=form.image))
    lines = [replace(page.record, source=form.filename).to_json() + "\n" for page in pages]
    media_type = "application/json" if len(lines) == 1 else "application/x-ndjson"
    return Response("".join(lines), media_type=media_type)


async def _redact_image(form: Form, run_task: RunTask) -> Response:
    _reject_unknown_options(form, ("style", "margin", "keep_metadata"))
    margin = form.get_number("margin", DEFAULT_MASK_MARGIN, _MAX_MARGIN)
    keep_metadata = form.get_boolean("keep_metadata")
    try:
        masker = Masker(style=form.options.get("style") or "fill", margin=margin)
    except LpdError as error:
        raise HTTPException(400, str(error)) from None
    image = await run_task(
        partial(Pipeline.redact_image, data=form.image, masker=masker, keep_metadata=keep_metadata)
    )
    headers = {"X-Plate-Count": str(image.plate_count)}
    return Response(image.data, headers=headers, media_type=image.media_type)


def _reject_unknown_options(form: Form, known_names: tuple[str, ...]) -> None:
    """Raise HTTP 400 for an unknown field: ignoring it could leave a plate unmasked."""
    for name in form.options:
        if name not in known_names:
            expected = ", ".join(("upload", *known_names))
            raise HTTPException(400, f"unknown field {name!r}: expected {expected}")
