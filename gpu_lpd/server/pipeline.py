"""The work of one request, from encoded bytes to results. It knows nothing of HTTP."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from PIL.ImageFile import ImageFile

from gpu_lpd.errors import ImageError
from gpu_lpd.geometry.boxes import Plate
from gpu_lpd.jobs.batch import Record
from gpu_lpd.jobs.redact.images import redact_image_file
from gpu_lpd.jobs.redact.policy import RedactionPolicy
from gpu_lpd.media.image_decoding import list_page_indices, open_image, read_pages
from gpu_lpd.media.masking import Masker
from gpu_lpd.reading import PlateReader, Reading
from gpu_lpd.reading.plate_images import PlateImage

MAX_PAGE_COUNT = 100  # the detector enlarges small pages, so a pixel limit does not bound the time

DetectPlates = Callable[[np.ndarray], list[Plate]]
"""Returns the plates in one (h, w) uint8 image."""


class PageResult(NamedTuple):
    """One page's record, and a reading for each of `record.plates`."""

    record: Record
    readings: list[Reading]


class RedactedImage(NamedTuple):
    data: bytes
    media_type: str
    plate_count: int


@dataclass(frozen=True)
class Pipeline:
    """Computes what `detect --read` and `redact` compute for one image file. It is thread-safe.

    Attributes:
        detect_plates: Runs the detector with the server's settings.
        detect_for_redaction: Runs the detector with `policy.detector_settings`.
        max_megapixels: The maximum size of an image, summed over its pages.
    """

    detect_plates: DetectPlates
    detect_for_redaction: DetectPlates
    reader: PlateReader
    policy: RedactionPolicy
    max_megapixels: float

    def recognize_plates(self, data: bytes, *, allow_pages: bool = True) -> list[PageResult]:
        """Detect and read the plates on each page. The records' `source` is empty.

        Raises:
            ImageError: `data` is not an image, exceeds a limit, or has several pages although
                `allow_pages` is false.
        """
        page_count, _ = self._validate_image(data)
        if page_count > 1 and not allow_pages:
            raise ImageError(f"the image has {page_count} pages: send one, or use /v1/detect")
        records = [record for _, record in _detect_pages(data, page_count, self.detect_plates)]
        return self._read_plates(data, records)

    def redact_image(self, data: bytes, masker: Masker, keep_metadata: bool) -> RedactedImage:
        """Return the image in its own format, with its plates masked.

        Raises:
            ImageError: `data` is not an image, or exceeds a limit.
        """
        page_count, media_type = self._validate_image(data)
        policy = replace(self.policy, masker=masker)
        page_plates = [
            policy.select_page_plates(gray, record).plates
            for gray, record in _detect_pages(data, page_count, self.detect_for_redaction)
        ]
        redacted = redact_image_file(data, page_plates, masker=masker, keep_metadata=keep_metadata)
        return RedactedImage(redacted, media_type, sum(map(len, page_plates)))

    def _read_plates(self, data: bytes, records: list[Record]) -> list[PageResult]:
        results = []
        for record, image in zip(records, PlateImage.iter_pages(data, len(records)), strict=True):
            readings = self.reader.read_plates(image, record.plates, is_transcribed=True)
            plates = tuple(map(Reading.attach_to, readings, record.plates))
            results.append(PageResult(replace(record, plates=plates), readings))
        return results

    def _validate_image(self, data: bytes) -> tuple[int, str]:
        """Check each page's size before it is decoded. Return the page count and the media type."""
        with open_image(data) as image:
            indices = list_page_indices(image)
            if len(indices) > MAX_PAGE_COUNT:
                raise ImageError(f"it has {len(indices)} pages, and the limit is {MAX_PAGE_COUNT}")
            pixel_count = 0
            for index in indices:
                image.seek(index)
                pixel_count += image.width * image.height
                if pixel_count > self.max_megapixels * 1e6:
                    raise ImageError(
                        f"it has {pixel_count / 1e6:g} megapixels or more, and the limit is "
                        f"{self.max_megapixels:g} (--max-megapixels)"
                    )
            assert isinstance(image, ImageFile)
            media_type = "image/jpeg" if image.format == "MPO" else image.get_format_mimetype()
            return len(indices), media_type or "application/octet-stream"


def _detect_pages(
    data: bytes, page_count: int, detect_plates: DetectPlates
) -> Iterator[tuple[np.ndarray, Record]]:
    """Yield each page as (h, w) uint8, with its record."""
    for page_number, gray in enumerate(read_pages(data), 1):
        height, width = gray.shape
        page = page_number if page_count > 1 else None
        yield gray, Record("", width, height, tuple(detect_plates(gray)), page=page)
