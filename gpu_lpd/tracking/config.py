"""The tracker's parameters."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class TrackerConfig:
    """The parameters of `PlateTracker`. Distances are in plate widths.

    Attributes:
        motion_timeout_seconds: How long an undetected plate can be associated by motion.
        base_gate_widths: The allowed distance from the predicted position, in any frame.
        gate_growth_widths_per_second: Added to that gate while the plate is undetected.
        initial_gate_growth_widths_per_second: Added instead, while the velocity is unknown.
        max_gate_widths: The upper limit of the gate.
        max_width_ratio: Between consecutive detections, within the base gate. Occlusion and the
            frame edge may truncate one of them.
        max_distant_width_ratio: The same outside the base gate. It doubles every second.
        appearance_timeout_seconds: How long a lost plate can be re-identified by appearance.
        text_timeout_seconds: How long a lost plate can be re-identified by its text.
        stationary_timeout_seconds: Replaces both for a plate that was lost while stationary, and
            is therefore occluded. It must reappear within `nearby_radius_widths`.
        min_stationary_seconds: How long a plate must stay within `stationary_radius_widths`.
        stationary_radius_widths: Allows for the shift of a half-occluded plate's center.
        nearby_radius_widths: Within this distance of a lost plate's last or predicted position,
            a partial match re-identifies it.
        max_delay_seconds: How long a tentative tracklet may delay the output.
        min_split_observations: The number of consistent detections that split a track without
            a gap. At a low frame rate, they may take longer than `max_delay_seconds`.
        min_absence_seconds: After a gap this long, one mismatching detection splits a track.
        max_candidate_count: The number of lost tracks that a tracklet is compared with.
        min_template_width_px: A narrower detection has no appearance template.
        min_template_score: Nor has one with a lower detection score.
        template_interval_seconds: The minimum time between a track's stored templates.
        max_template_count: The number of stored templates per track.
    """

    motion_timeout_seconds: float = 1.0
    base_gate_widths: float = 0.75
    gate_growth_widths_per_second: float = 3.0
    initial_gate_growth_widths_per_second: float = 20.0
    max_gate_widths: float = 3.0
    max_width_ratio: float = 2.2
    max_distant_width_ratio: float = 1.3

    appearance_timeout_seconds: float = 3.0
    text_timeout_seconds: float = 5.0
    stationary_timeout_seconds: float = 60.0
    min_stationary_seconds: float = 0.5
    stationary_radius_widths: float = 0.5
    nearby_radius_widths: float = 1.5

    max_delay_seconds: float = 0.4
    min_split_observations: int = 3
    min_absence_seconds: float = 0.25
    max_candidate_count: int = 4

    min_template_width_px: int = 40
    min_template_score: float = 0.3
    template_interval_seconds: float = 0.3
    max_template_count: int = 6


DEFAULT_CONFIG = TrackerConfig()
