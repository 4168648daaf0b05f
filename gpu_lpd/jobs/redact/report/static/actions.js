// The table of actions, which drives the buttons (`data-action`), the keyboard and the help dialog.
//
// An action has `run`, and optionally `keys`, `help`, and the predicates `isEnabled`, `isVisible`
// and `isPressed`. A key runs the first enabled action that lists it, and auto-repeats only if
// `canRepeat` is set, so that a held key cannot mark files as reviewed.

import * as canvas from "canvas.js";
import { createElement, getElement } from "dom.js";
import * as edits from "edits.js";
import { chooseFile, saveCorrections } from "files.js";
import * as navigation from "navigation.js";
import { countPages, getPageIndex } from "overview.js";
import {
  getAnnotation,
  getSelectedTrack,
  getView,
  isEdited,
  redo,
  state,
  undo,
  updateState,
} from "state.js";
import { hasKeyframe } from "tracks.js";

const ZOOM_FACTOR = 1.5;

const isEditorOpen = () => state.viewIndex !== null;
const isVideoOpen = () => getView()?.isVideo;

/** An action on the target that `find` returns, which is disabled while there is none. */
function createNavigation(keys, help, isAvailable, find, open) {
  const isEnabled = () => isAvailable() && find() !== undefined;
  return { keys, help, canRepeat: true, isEnabled, run: () => open(find()) };
}

function createPageTurn(keys, direction) {
  const findPage = () => {
    const pageIndex = getPageIndex() + direction;
    return pageIndex >= 0 && pageIndex < countPages() ? pageIndex : undefined;
  };
  return createNavigation(
    keys,
    null,
    () => !isEditorOpen(),
    findPage,
    pageIndex => {
      updateState({ pageIndex });
    },
  );
}

function createTool(keys, help, tool, isEnabled) {
  const isPressed = () => state.tool === tool;
  return {
    keys,
    help,
    isEnabled,
    isPressed,
    run: () => updateState({ tool: isPressed() ? "select" : tool }),
  };
}

function createNudge(key, dx, dy) {
  const run = () => canvas.nudgeSelectedTrack(dx, dy);
  return { keys: [`Shift+${key}`], canRepeat: true, isEnabled: getSelectedTrack, run };
}

const ACTIONS = {
  acceptView: {
    keys: ["Enter"],
    help: "Mark as reviewed, and open the next file that is not",
    isEnabled: isEditorOpen,
    run: navigation.acceptView,
  },
  startReview: {
    keys: ["Enter"],
    isEnabled: () => !isEditorOpen() && navigation.findUnreviewedView(),
    run: () => navigation.openView(navigation.findUnreviewedView()),
  },
  toggleReviewed: {
    keys: ["R"],
    help: "Set or clear the reviewed mark",
    isEnabled: isEditorOpen,
    run: () => edits.setReviewed(!getAnnotation().isReviewed),
  },
  nextView: createNavigation(
    ["ArrowRight"],
    "Next file",
    isEditorOpen,
    navigation.findNextView,
    navigation.openView,
  ),
  previousView: createNavigation(
    ["ArrowLeft"],
    "Previous file",
    isEditorOpen,
    navigation.findPreviousView,
    navigation.openView,
  ),
  nextPage: createPageTurn(["ArrowRight"], 1),
  previousPage: createPageTurn(["ArrowLeft"], -1),
  nextFrame: createNavigation(
    ["F", "."],
    "Next frame",
    isVideoOpen,
    () => navigation.findAdjacentFrame(1),
    navigation.seekFrame,
  ),
  previousFrame: createNavigation(
    ["D", ","],
    "Previous frame",
    isVideoOpen,
    () => navigation.findAdjacentFrame(-1),
    navigation.seekFrame,
  ),
  nextTrack: createNavigation(
    ["ArrowDown"],
    "Select the next box",
    isEditorOpen,
    () => navigation.findAdjacentTrack(1),
    showTrack,
  ),
  previousTrack: createNavigation(
    ["ArrowUp"],
    "Select the previous box",
    isEditorOpen,
    () => navigation.findAdjacentTrack(-1),
    showTrack,
  ),

  toggleMask: {
    keys: ["M"],
    help: "Turn the selected mask off or on",
    isEnabled: getSelectedTrack,
    run: () => edits.toggleMask(getSelectedTrack()),
  },
  useDrawTool: createTool(
    ["N"],
    "Draw a new box or track, even over another",
    "draw",
    isEditorOpen,
  ),
  useKeyframeTool: {
    ...createTool(
      ["K"],
      "Draw the selected track's box on this frame",
      "keyframe",
      () => isVideoOpen() && getSelectedTrack(),
    ),
    isVisible: isVideoOpen,
  },
  deleteKeyframe: {
    keys: ["X"],
    help: "Delete the selected track's keyframe on this frame",
    isVisible: isVideoOpen,
    isEnabled: () =>
      isVideoOpen() && getSelectedTrack() && hasKeyframe(getSelectedTrack(), state.frame),
    run: edits.deleteKeyframe,
  },
  deleteTrack: {
    keys: ["Delete", "Backspace"],
    help: "Delete the selected box or track",
    isEnabled: getSelectedTrack,
    run: edits.deleteTrack,
  },
  nudgeLeft: {
    ...createNudge("ArrowLeft", -1, 0),
    help: "Move the selected box by a pixel (any arrow)",
  },
  nudgeRight: createNudge("ArrowRight", 1, 0),
  nudgeUp: createNudge("ArrowUp", 0, -1),
  nudgeDown: createNudge("ArrowDown", 0, 1),
  resetView: { isEnabled: () => isEditorOpen() && isEdited(getView()), run: edits.resetView },
  undo: { keys: ["Ctrl+Z"], help: "Undo", isEnabled: () => state.undoSteps.length, run: undo },
  redo: {
    keys: ["Ctrl+Shift+Z", "Ctrl+Y"],
    help: "Redo",
    isEnabled: () => state.redoSteps.length,
    run: redo,
  },

  zoomIn: {
    keys: ["+", "="],
    help: "Zoom in",
    canRepeat: true,
    isEnabled: isEditorOpen,
    run: () => canvas.zoomBy(ZOOM_FACTOR),
  },
  zoomOut: {
    keys: ["-"],
    help: "Zoom out",
    canRepeat: true,
    isEnabled: isEditorOpen,
    run: () => canvas.zoomBy(1 / ZOOM_FACTOR),
  },
  zoomToFit: {
    keys: ["0"],
    help: "Fit the image",
    isEnabled: isEditorOpen,
    run: () => updateState({ viewport: null }),
  },
  zoomToActualSize: {
    keys: ["1"],
    help: "Zoom to 100%",
    isEnabled: isEditorOpen,
    run: canvas.zoomToActualSize,
  },
  zoomToTrack: {
    keys: ["Z"],
    help: "Zoom to the selected box",
    isEnabled: getSelectedTrack,
    run: () => canvas.zoomToTrack(getSelectedTrack()),
  },
  usePanTool: createTool(["H"], "Pan by dragging", "pan", isEditorOpen),
  toggleOpaqueMasks: {
    keys: ["P"],
    help: "Preview: fill the masks in black",
    isEnabled: isEditorOpen,
    isPressed: () => state.hasOpaqueMasks,
    run: () => updateState({ hasOpaqueMasks: !state.hasOpaqueMasks }),
  },

  clearSelection: {
    keys: ["Escape"],
    help: "Cancel the drag or the selection, then return to the overview",
    isEnabled: () => isEditorOpen() && (state.tool !== "select" || getSelectedTrack()),
    run: () => updateState({ tool: "select", selectedId: null }),
  },
  closeEditor: { keys: ["Escape"], isEnabled: isEditorOpen, run: navigation.closeEditor },
  save: { keys: ["Ctrl+S"], help: "Save the corrections", run: saveCorrections },
  load: { run: chooseFile },
  showHelp: { keys: ["?"], run: () => getElement("help-dialog").showModal() },
};

/** Select `track`, and follow it with the viewport if the image is zoomed. */
function showTrack(track) {
  (state.viewport ? canvas.zoomToTrack : navigation.selectTrack)(track);
}

const isEnabled = action => !action.isEnabled || Boolean(action.isEnabled());
const buttons = new Map(
  [...document.querySelectorAll("[data-action]")].map(button => [
    button,
    ACTIONS[button.dataset.action],
  ]),
);

export function renderButtons() {
  for (const [button, action] of buttons) {
    button.disabled = !isEnabled(action);
    if (action.isVisible) button.hidden = !action.isVisible();
    if (action.isPressed) button.setAttribute("aria-pressed", action.isPressed());
  }
  document.querySelector("[data-action=useDrawTool]").textContent = `New ${edits.getTrackNoun()}`;
  document.querySelector("[data-action=deleteTrack]").textContent =
    `Delete ${edits.getTrackNoun()}`;
}

/** The name of a key press, as in `keys`. Shift is omitted where it only selects a character. */
function formatKey({ key, ctrlKey, metaKey, shiftKey }) {
  const [isCharacter, hasCtrl] = [key.length === 1, ctrlKey || metaKey];
  const hasShift = shiftKey && (hasCtrl || !isCharacter);
  return `${hasCtrl ? "Ctrl+" : ""}${hasShift ? "Shift+" : ""}${isCharacter ? key.toUpperCase() : key}`;
}

function findAction(event) {
  const key = formatKey(event);
  if (event.target.id === "frame" && key === "ArrowLeft") return ACTIONS.previousFrame;
  if (event.target.id === "frame" && key === "ArrowRight") return ACTIONS.nextFrame;
  const isForControl =
    event.target.offsetParent &&
    event.target.matches(key === "Enter" ? "button, summary" : "select, [type=search]");
  if (isForControl && key !== "Ctrl+S") return undefined;
  return Object.values(ACTIONS).find(action => action.keys?.includes(key) && isEnabled(action));
}

addEventListener("keydown", event => {
  if (event.altKey || document.querySelector("dialog[open]")) return;
  if (canvas.isDragging()) {
    if (event.key === "Escape") canvas.cancelDrag();
    return;
  }
  const action = findAction(event);
  if (!action) return;
  event.preventDefault();
  if (isEnabled(action) && (action.canRepeat || !event.repeat)) action.run();
});

const describeKeys = keys =>
  keys
    .join(" or ")
    .replace(/Arrow(\w+)/g, (_, name) => ({ Left: "←", Right: "→", Up: "↑", Down: "↓" })[name]);

for (const [button, action] of buttons) {
  if (action.keys)
    button.title = `${action.help ?? button.ariaLabel ?? button.textContent} (${describeKeys(action.keys)})`;
  button.addEventListener("click", () => action.run());
}
for (const { keys, help } of Object.values(ACTIONS).filter(action => action.help)) {
  getElement("shortcuts").append(
    createElement("dt", {}, describeKeys(keys)),
    createElement("dd", {}, help),
  );
}
