// The one state object. The overview, the editor, browser storage and the saved file are all
// derived from it, and no DOM element holds state of its own.
//
// `state` is never mutated. `updateState` replaces it and renders; `commitAnnotations` is the only
// way to edit, and adds the undo step and the write to storage.

import { areTracksEqual } from "records.js";
import { report } from "report.js";
import { readAnnotation, writeAnnotation } from "storage.js";

export let state = Object.freeze({
  // By view index: { isReviewed, tracks }.
  annotations: report.views.map(view => ({ isReviewed: false, tracks: view.detectedTracks })),
  // Each step is { annotations, location }: a Map by view index, and where the edit was made.
  undoSteps: [],
  redoSteps: [],
  unstoredViews: new Set(), // the indices of the views that could not be written to storage

  filter: "all",
  searchText: "",
  pageIndex: 0,

  viewIndex: null, // null while the overview is displayed
  frame: 0,
  selectedId: null,
  viewport: null, // { center, scale }, or null to fit the image
  tool: "select", // or "draw", "keyframe", "pan"
  draft: null, // during a drag: { trackId, corners }, with a null trackId for a new track
  hasOpaqueMasks: false,

  message: "",
  savedFileName: null,
});

let render = () => {};

export function setRenderer(renderer) {
  render = renderer;
}

/** Apply `changes` and render. A message is displayed until the next update. */
export function updateState(changes) {
  state = Object.freeze({ ...state, message: "", ...changes });
  render();
}

/** Replace the `annotations`, a Map by view index, as one undoable step. */
export function commitAnnotations(annotations, changes = {}) {
  const { viewIndex, frame, selectedId } = state;
  const step = createInverseStep({ annotations, location: { viewIndex, frame, selectedId } });
  applyAnnotations(annotations, {
    undoSteps: [...state.undoSteps, step],
    redoSteps: [],
    ...changes,
  });
}

export const undo = () => replayStep("undoSteps", "redoSteps");
export const redo = () => replayStep("redoSteps", "undoSteps");

/** Apply the last step of one stack, and go to where it was made so that its effect is visible. */
function replayStep(sourceStack, targetStack) {
  const step = state[sourceStack].at(-1);
  applyAnnotations(step.annotations, {
    [sourceStack]: state[sourceStack].slice(0, -1),
    [targetStack]: [...state[targetStack], createInverseStep(step)],
    ...step.location,
    viewport: step.location.viewIndex === state.viewIndex ? state.viewport : null,
    tool: "select",
  });
}

function createInverseStep({ annotations, location }) {
  const current = [...annotations.keys()].map(index => [index, state.annotations[index]]);
  return { annotations: new Map(current), location };
}

function applyAnnotations(annotations, changes) {
  const unstoredViews = new Set(state.unstoredViews);
  for (const [index, annotation] of annotations) {
    try {
      writeAnnotation(report.views[index], annotation);
      unstoredViews.delete(index);
    } catch {
      unstoredViews.add(index);
    }
  }
  const merged = state.annotations.map((annotation, index) => annotations.get(index) ?? annotation);
  updateState({ annotations: merged, unstoredViews, draft: null, ...changes });
}

/** Read `views` from storage, where another tab or an earlier visit may have changed them. */
export function restoreAnnotations(views) {
  const annotations = [...state.annotations];
  const changedViews = new Set();
  for (const view of views.filter(view => !state.unstoredViews.has(view.index))) {
    let stored;
    try {
      stored = readAnnotation(view);
    } catch {
      continue; // storage is blocked, which the first edit reports
    }
    const { isReviewed, tracks } = annotations[view.index];
    if (stored.isReviewed === isReviewed && areTracksEqual(stored.tracks, tracks)) continue;
    annotations[view.index] = stored;
    changedViews.add(view.index);
  }
  // Replaying a step on a changed view would discard the change.
  const isValid = step => ![...step.annotations.keys()].some(index => changedViews.has(index));
  const [undoSteps, redoSteps] = [state.undoSteps, state.redoSteps].map(s => s.filter(isValid));
  updateState({ annotations, undoSteps, redoSteps });
}

// Derived values

export const getView = () => report.views[state.viewIndex];
export const getAnnotation = (view = getView()) => view && state.annotations[view.index];
export const getSelectedTrack = () => getAnnotation()?.tracks.find(t => t.id === state.selectedId);
export const isEdited = view => !areTracksEqual(getAnnotation(view).tracks, view.detectedTracks);
export const countReviewed = () => state.annotations.filter(a => a.isReviewed).length;

const hasTrack = (view, isMasked) => getAnnotation(view).tracks.some(t => t.isMasked === isMasked);

export const FILTERS = {
  all: { label: "All", matches: () => true },
  unreviewed: { label: "Not reviewed", matches: view => !getAnnotation(view).isReviewed },
  reviewed: { label: "Reviewed", matches: view => getAnnotation(view).isReviewed },
  unmasked: { label: "With an unmasked box", matches: view => hasTrack(view, false) },
  empty: { label: "With no mask", matches: view => !hasTrack(view, true) },
  edited: { label: "Corrected", matches: isEdited },
  videos: { label: "Videos", matches: view => view.isVideo },
};

/** The views that pass the filter and the search, most uncertain first. */
export function getFilteredViews() {
  const searchText = state.searchText.toLowerCase();
  return report.views.filter(
    view => FILTERS[state.filter].matches(view) && view.title.toLowerCase().includes(searchText),
  );
}
