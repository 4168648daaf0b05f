"""The review page: one offline HTML file in which a person checks and corrects a redaction job.

writer      `RedactionReport`, which collects the job's records and assembles the page
views       the images, pages and video streams to review, in order of uncertainty
images      their embedded pixels, within a size limit
arguments   the job's arguments, and the command that repeats it with corrections
static/     the page's markup, styles and JavaScript modules; `state.js` is the place to start
"""

from gpu_lpd.jobs.redact.report.arguments import RedactionArguments
from gpu_lpd.jobs.redact.report.writer import RedactionReport

__all__ = ["RedactionArguments", "RedactionReport"]
