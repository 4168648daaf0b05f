"""Self-contained HTML reports of evaluation and tuning. They require the `report` extra."""

from importlib.util import find_spec

from gpu_lpd.errors import LpdError

if not (find_spec("jinja2") and find_spec("matplotlib")):
    raise LpdError('reports need the report extra: pip install ".[report]"')

from gpu_lpd.jobs.reports.evaluation import write_evaluation_report
from gpu_lpd.jobs.reports.tuning import write_tuning_report

__all__ = ["write_evaluation_report", "write_tuning_report"]
