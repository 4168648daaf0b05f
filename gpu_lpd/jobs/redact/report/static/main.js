// The entry point: renders the state, restores stored work, and guards against losing any.

import { renderButtons } from "actions.js";
import { cancelDrag } from "canvas.js";
import { formatCount, getElement } from "dom.js";
import { renderEditor } from "editor.js";
import { renderOverview } from "overview.js";
import { report } from "report.js";
import {
  countReviewed,
  isEdited,
  restoreAnnotations,
  setRenderer,
  state,
  updateState,
} from "state.js";
import { getStorageKey } from "storage.js";

const STEP_BUTTONS = "[data-action=nextView], [data-action=previousView]";

const countEdited = () => report.views.filter(isEdited).length;

setRenderer(() => {
  const [reviewedCount, viewCount] = [countReviewed(), report.views.length];
  Object.assign(getElement("progress-bar"), { max: Math.max(viewCount, 1), value: reviewedCount });
  getElement("progress-text").textContent =
    `${reviewedCount} of ${viewCount} reviewed, ${countEdited()} corrected`;
  getElement("storage-warning").hidden = !state.unstoredViews.size;
  getElement("message").textContent = state.message;
  getElement("overview").hidden = state.viewIndex !== null;
  getElement("editor").hidden = state.viewIndex === null;
  renderButtons();
  if (state.viewIndex === null) renderOverview();
  else renderEditor();
});

restoreAnnotations(report.views);
if (countEdited()) {
  updateState({ message: `Restored your corrections to ${formatCount(countEdited(), "file")}.` });
}

// Another tab may edit the same views, also while this page is in the back/forward cache.
addEventListener("pageshow", event => event.persisted && restoreAnnotations(report.views));
addEventListener("storage", ({ key }) => {
  const views = report.views.filter(view => getStorageKey(view) === key);
  if (views.length) restoreAnnotations(views);
});

// Saving does not disarm this: a download can be refused, and a private window discards storage.
addEventListener("beforeunload", event => {
  if (state.undoSteps.length || state.unstoredViews.size) event.preventDefault();
});

// If the first click of a double click opens another view, the second must not act on that view.
let firstClickViewIndex = null;

function isStrayClick({ detail: clickCount, target }) {
  const isRepeatedStep = firstClickViewIndex !== null && target.matches(STEP_BUTTONS);
  return clickCount > 1 && firstClickViewIndex !== state.viewIndex && !isRepeatedStep;
}

addEventListener("mousedown", event => {
  if (event.detail === 1) firstClickViewIndex = state.viewIndex;
  if (isStrayClick(event)) cancelDrag();
});

addEventListener(
  "click",
  event => {
    if (isStrayClick(event)) {
      event.preventDefault();
      event.stopPropagation();
    }
    // A clicked control gives up the focus, so that Enter and the arrow keys remain shortcuts.
    if (event.detail && !event.target.closest("dialog, select, [type=search]")) {
      event.target.closest("button, input")?.blur();
    }
  },
  { capture: true },
);
