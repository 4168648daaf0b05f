"""CodeProject.AI's ALPR API."""

from typing import Any

from starlette.responses import Response

from gpu_lpd.server.forms import Form
from gpu_lpd.server.protocols import Endpoint, RunTask, make_json_response, read_legible_plates

_BOX_KEYS = ("x_min", "y_min", "x_max", "y_max")


def create_endpoints() -> list[Endpoint]:
    return [Endpoint(("/v1/vision/alpr", "/v1/image/alpr"), _read_plates, _format_error)]


def _format_error(status: int, message: str) -> dict[str, Any]:
    return {"success": False, "error": message, "code": status}


async def _read_plates(form: Form, run_task: RunTask) -> Response:
    min_confidence = form.get_number("min_confidence", 0, 1)
    plates, elapsed_ms = await read_legible_plates(form, run_task)
    predictions = [
        {"plate": text, "label": f"Plate: {text}", "confidence": reading.score}
        | dict(zip(_BOX_KEYS, plate.xyxy, strict=True))
        for plate, text, reading in plates
        if reading.score >= min_confidence
    ]
    labels = ", ".join(str(prediction["label"]) for prediction in predictions)
    return make_json_response(
        {
            "success": True,
            "code": 200,
            "message": f"Found {labels}" if predictions else "No plates found",
            "predictions": predictions,
            "processMs": round(elapsed_ms),
            "inferenceMs": round(elapsed_ms),
        }
    )
