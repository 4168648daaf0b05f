"""The wire formats. Each module turns a parsed form into a task, and its result into a response."""

import json
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from starlette.responses import Response

from gpu_lpd.geometry.boxes import Plate
from gpu_lpd.reading import Reading
from gpu_lpd.server.executors import Task
from gpu_lpd.server.forms import Form
from gpu_lpd.server.pipeline import Pipeline

RunTask = Callable[[Task], Awaitable[Any]]
ErrorFormatter = Callable[[int, str], dict[str, Any]]


@dataclass(frozen=True)
class Endpoint:
    """One POST operation.

    Attributes:
        paths: Its paths, each also served with a trailing slash. The first labels its metrics.
        handle: Returns the response to a form, or raises `HTTPException`.
        format_error: Returns the JSON body for a status code and a message.
        unauthorized_status: The status code for a missing or wrong token.
    """

    paths: tuple[str, ...]
    handle: Callable[[Form, RunTask], Awaitable[Response]]
    format_error: ErrorFormatter
    unauthorized_status: int = 401


def make_json_response(content: Any, status: int = 200) -> Response:
    """Serialize as ASCII. Starlette's `JSONResponse` raises on a client's lone surrogate."""
    return Response(json.dumps(content), status, media_type="application/json")


async def read_legible_plates(
    form: Form, run_task: RunTask
) -> tuple[Iterator[tuple[Plate, str, Reading]], float]:
    """Return each plate that has text, with its text and reading, and the elapsed milliseconds.

    The third-party formats can represent neither an illegible plate nor a second page.
    """
    start_time = time.perf_counter()
    task = partial(Pipeline.recognize_plates, data=form.image, allow_pages=False)
    [(record, readings)] = await run_task(task)
    pairs = zip(record.plates, readings, strict=True)
    plates = ((plate, reading.text, reading) for plate, reading in pairs if reading.text)
    return plates, (time.perf_counter() - start_time) * 1000
