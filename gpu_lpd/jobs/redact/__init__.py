"""Redaction of images and videos, implemented as a step and an action of the batch pipeline.

job                  `redact_folder`, the Python API of the `redact` command
policy               selection of the detections to mask, by the scores in `thresholds`
image_policy         the selection rules for still images
propagation          propagation of confident detections through a video
panorama             detection across the seam of a 360° image
imported_detections  replay of external boxes, which `imported_records` reads, `matching` validates
                     and `added_boxes` merges with the detections
images               masking and re-encoding of an image file
report               the HTML page for reviewing and correcting the masks
"""

from gpu_lpd.jobs.redact.job import redact_folder

__all__ = ["redact_folder"]
