"""The batch pipeline for files, directories and streams.

    inputs → for each source: detection → steps → action → records, in order

Detections come from a detector or from saved records. A `Step` transforms them, and an `Action`
writes the job's output files. `run_job` provides input discovery, output validation, workers,
ordered records, resuming and the summary. `detect_folder` implements the `detect` command.
"""

from gpu_lpd.jobs.batch.detect import detect_folder
from gpu_lpd.jobs.batch.hooks import Action, Step
from gpu_lpd.jobs.batch.inputs import Inputs, Source
from gpu_lpd.jobs.batch.records import Passage, Record, Summary
from gpu_lpd.jobs.batch.runner import JobOptions, RunOptions, run_job
from gpu_lpd.jobs.batch.saved_records import SavedRecords
from gpu_lpd.utils.atomic_write import replacing

__all__ = [
    "Action",
    "Inputs",
    "JobOptions",
    "Passage",
    "Record",
    "RunOptions",
    "SavedRecords",
    "Source",
    "Step",
    "Summary",
    "detect_folder",
    "replacing",
    "run_job",
]
