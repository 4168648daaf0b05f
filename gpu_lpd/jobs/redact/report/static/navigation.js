// Moving between views, frames and tracks.

import { setReviewed } from "edits.js";
import { report } from "report.js";
import {
  getAnnotation,
  getFilteredViews,
  getSelectedTrack,
  getView,
  state,
  updateState,
} from "state.js";
import { findBestFrame, getAdjacentFrames } from "tracks.js";

export const PAGE_SIZE = 24; // cards in the overview

/** The state changes that open `view`, or the overview's page for the current view if undefined. */
function getLocation(view) {
  const editor = { selectedId: null, viewport: null, tool: "select", draft: null };
  if (view) return { ...editor, viewIndex: view.index, frame: view.initialFrame };
  const position = getFilteredViews().filter(other => other.index < state.viewIndex).length;
  return { ...editor, viewIndex: null, pageIndex: Math.floor(position / PAGE_SIZE) };
}

export const openView = view => updateState(getLocation(view));
export const closeEditor = () => openView(undefined);

export const findNextView = () => getFilteredViews().find(view => view.index > state.viewIndex);
export const findPreviousView = () => getFilteredViews().findLast(v => v.index < state.viewIndex);

/** The next view in the filter that is not reviewed, wrapping around at the end. */
export function findUnreviewedView() {
  const candidates = getFilteredViews().filter(
    view => view.index !== state.viewIndex && !getAnnotation(view).isReviewed,
  );
  return candidates.find(view => view.index > (state.viewIndex ?? -1)) ?? candidates[0];
}

/** Mark the current view as reviewed, and open the next that is not. */
export function acceptView() {
  const next = findUnreviewedView();
  const scope = getFilteredViews().length < report.views.length ? " that passes the filter" : "";
  const message = next ? "" : `Every file${scope} is reviewed.`;
  setReviewed(true, { ...getLocation(next), message });
}

/** The displayed frame before (`direction` -1) or after (1) the current one, if there is one. */
export function findAdjacentFrame(direction) {
  const frame = getAdjacentFrames(getView(), state.frame)[direction < 0 ? 0 : 1];
  return frame in getView().records ? frame : undefined;
}

export const seekFrame = frame => updateState({ frame, draft: null });

/** Select `track` on a frame in which it is visible. */
export function selectTrack(track, changes = {}) {
  const frame = findBestFrame(track, getView());
  updateState({ selectedId: track.id, frame, tool: "select", draft: null, ...changes });
}

/** The track before (`direction` -1) or after (1) the selected one, wrapping around. */
export function findAdjacentTrack(direction) {
  const { tracks } = getAnnotation();
  const index = tracks.indexOf(getSelectedTrack());
  return tracks.at(index < 0 ? Math.min(direction, 0) : (index + direction) % tracks.length);
}
