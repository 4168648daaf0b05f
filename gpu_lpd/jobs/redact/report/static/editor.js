// The editor for one view.

import { renderCanvas } from "canvas.js";
import { getElement } from "dom.js";
import { setReviewed } from "edits.js";
import { report } from "report.js";
import { getAnnotation, getFilteredViews, getSelectedTrack, getView, state } from "state.js";
import { renderTimeline } from "timeline.js";
import { renderTrackList } from "track-list.js";
import { getCorners } from "tracks.js";

const reviewedCheckbox = getElement("reviewed");

function getHint() {
  const track = getSelectedTrack();
  if (state.tool === "pan") return "Drag to pan.";
  if (state.tool === "keyframe") return `Draw the box of track ${state.selectedId} on this frame.`;
  if (!getView().isVideo) {
    return (
      "Drag to draw a box, or to move or resize one. Zoom with the wheel or two fingers. " +
      "Enter marks the file as reviewed and opens the next."
    );
  }
  if (!track || state.tool === "draw") {
    return "Drawing starts a new track. To extend or correct a track, select it first.";
  }
  if (!getCorners(track, state.frame)) {
    return (
      `Track ${track.id} does not reach this frame. To extend it, drag its dotted box onto ` +
      'the plate or use "Draw keyframe". Drawing elsewhere starts a new track.'
    );
  }
  if (track.keyframes.length === 1) {
    return (
      `Track ${track.id} has only one keyframe. Go to another frame and drag its dotted box ` +
      "onto the plate, or join it with another track in the list."
    );
  }
  return `Moving or resizing track ${track.id} sets a keyframe. Frames in between are interpolated.`;
}

export function renderEditor() {
  const view = getView();
  const views = getFilteredViews();
  getElement("title").textContent = view.title;
  getElement("position").textContent = `${views.indexOf(view) + 1 || "–"} of ${views.length}`;
  getElement("hint").textContent = getHint();
  reviewedCheckbox.checked = getAnnotation().isReviewed;
  renderTimeline();
  renderTrackList();
  renderCanvas(); // last, because the rest determines its size
}

reviewedCheckbox.addEventListener("change", () => setReviewed(reviewedCheckbox.checked));
for (const kind of ["always", "never"]) {
  getElement("legend").querySelector(`.${kind}`).hidden = !report.areas.some(a => a.kind === kind);
}
