"""Multi-object tracking of plates: association by motion, then re-identification."""

from gpu_lpd.tracking.config import TrackerConfig
from gpu_lpd.tracking.tracker import assign_track_ids

__all__ = ["TrackerConfig", "assign_track_ids"]
