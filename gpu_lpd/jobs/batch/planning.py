"""Decide which sources a run processes, given the outputs that already exist. Writes nothing."""

from collections import Counter
from itertools import chain
from typing import Any, NamedTuple

from gpu_lpd.detector import Detector
from gpu_lpd.jobs.batch.checkpoint.resume import Checkpoint, resume_cameras
from gpu_lpd.jobs.batch.engines import DetectionProvider
from gpu_lpd.jobs.batch.inputs import Inputs, Source
from gpu_lpd.jobs.batch.job_spec import JobSpec
from gpu_lpd.jobs.batch.output_validation import validate_overwrites
from gpu_lpd.jobs.batch.outputs import Outputs
from gpu_lpd.jobs.batch.writers import is_json_lines

_OUTPUT_EXISTS_MESSAGE = "exists: use --overwrite to replace it"
_OUTPUT_MODIFIED_MESSAGE = (
    "was modified or not written by this job, so --resume will not replace it: "
    "move it, or use --overwrite"
)


class RunPlan(NamedTuple):
    """The work that remains, and the totals of the earlier records that are kept."""

    sources: list[Source]
    totals: Counter[str]


def load_checkpoint(
    inputs: Inputs, outputs: Outputs, provider: DetectionProvider, job_spec: JobSpec
) -> Checkpoint | None:
    """Return the job's checkpoint, or None unless its records go to a regular JSON Lines file."""
    file = outputs.records_file
    if not (file and is_json_lines(file) and (file.is_file() or not file.exists())):
        return None
    # These keys are stored in the settings file, and never change.
    settings: dict[str, Any] = (
        provider.settings if isinstance(provider, Detector) else provider
    ).to_dict()
    settings |= job_spec.settings
    if job_spec.action.media_directories:
        settings["mirrored folder"] = str(inputs.root)
    if outputs.passage_log and outputs.passage_log.file:
        settings["passages"] = str(outputs.passage_log.file.resolve())
    return Checkpoint(file, job_spec.action, settings)


def plan_new_run(
    inputs: Inputs, outputs: Outputs, job_spec: JobSpec, *, overwrite: bool
) -> RunPlan:
    """Plan to process every source.

    Raises:
        LpdError: An output is an input, or exists and `overwrite` is False.
    """
    nonempty_files = [path for path in outputs.files if path.is_file() and path.stat().st_size]
    results = chain(nonempty_files, job_spec.action.list_all_results(inputs.sources))
    message = _OUTPUT_EXISTS_MESSAGE + (", or --resume" if outputs.is_resumable else "")
    validate_overwrites(inputs, results, lambda _: overwrite, message)
    return RunPlan(inputs.sources, Counter())


def plan_resumed_run(
    inputs: Inputs, outputs: Outputs, job_spec: JobSpec, checkpoint: Checkpoint | None
) -> RunPlan:
    """Plan to process the sources that earlier runs did not complete.

    Raises:
        LpdError: The existing outputs cannot be resumed, or one of them is not this job's.
    """
    action, log = job_spec.action, outputs.passage_log
    last_track_ids = log.read_last_track_ids() if log else Counter[str]()  # also validates the log
    if checkpoint:
        plan = RunPlan(*checkpoint.resume(inputs.sources, job_spec.read_options))
        results = action.list_all_results(plan.sources)
        validate_overwrites(
            inputs, results, checkpoint.manifest.owns_file, _OUTPUT_MODIFIED_MESSAGE
        )
        return plan
    if outputs.records_file:  # a pipe or device, which holds no earlier records
        return plan_new_run(inputs, outputs, job_spec, overwrite=False)
    cameras = resume_cameras(inputs.sources, action, last_track_ids, job_spec.read_options)
    return RunPlan(cameras, Counter())
