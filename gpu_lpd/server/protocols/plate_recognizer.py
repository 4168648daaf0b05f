"""Plate Recognizer's Snapshot API."""

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from itertools import count
from typing import Any

from starlette.responses import Response

from gpu_lpd.geometry.boxes import Plate
from gpu_lpd.reading import Reading
from gpu_lpd.server.forms import Form, parse_json_object, parse_number
from gpu_lpd.server.protocols import Endpoint, RunTask, make_json_response, read_legible_plates

_MAX_CALLS = 2**31 - 1  # there is no quota, but clients subtract `calls` from this
_BOX_KEYS = ("xmin", "ymin", "xmax", "ymax")
_UNKNOWN_ATTRIBUTES = {
    "region": {"code": "unknown", "score": 0.0},
    "vehicle": {"type": "Unknown", "score": 0.0, "box": dict.fromkeys(_BOX_KEYS, 0)},
}
_UNKNOWN_MMC_ATTRIBUTES = {
    "model_make": [{"make": "Unknown", "model": "Unknown", "score": 0.0}],
    "color": [{"color": "unknown", "score": 0.0}],
    "orientation": [{"orientation": "Unknown", "score": 0.0}],
}


def create_endpoints() -> list[Endpoint]:
    handle = partial(_read_plates, count(1))
    return [Endpoint(("/v1/plate-reader",), handle, _format_error, unauthorized_status=403)]


def _format_error(status: int, message: str) -> dict[str, Any]:
    return {"detail" if status in (403, 429) else "error": message}


async def _read_plates(call_counter: Iterator[int], form: Form, run_task: RunTask) -> Response:
    config = parse_json_object("config", form.options.get("config") or "{}")
    min_box_score, min_text_score = (
        parse_number(f"config.{key}", config.get(key) or 0, 1)
        for key in ("threshold_d", "threshold_o")
    )
    attributes = _UNKNOWN_ATTRIBUTES | (_UNKNOWN_MMC_ATTRIBUTES if form.get_boolean("mmc") else {})
    timestamp = form.options.get("timestamp") or f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
    plates, elapsed_ms = await read_legible_plates(form, run_task)
    results = [
        _format_plate(plate, text, reading) | attributes
        for plate, text, reading in plates
        if plate.score >= min_box_score and reading.score >= min_text_score
    ]
    return make_json_response(
        {
            "processing_time": round(elapsed_ms, 3),
            "results": results,
            "filename": form.filename,
            "version": 1,
            "camera_id": form.options.get("camera_id"),
            "timestamp": timestamp,
            "usage": {"calls": next(call_counter), "max_calls": _MAX_CALLS},
        }
    )


def _format_plate(plate: Plate, text: str, reading: Reading) -> dict[str, Any]:
    candidates = [(text, reading.score), *reading.alternatives]
    return {
        "plate": text.lower(),
        "score": reading.score,
        "dscore": plate.score,
        "box": dict(zip(_BOX_KEYS, plate.xyxy, strict=True)),
        "candidates": [{"plate": text.lower(), "score": score} for text, score in candidates],
    }
