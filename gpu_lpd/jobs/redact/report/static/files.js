// Saving the corrections to a file, and loading them from one.

import { createElement, formatCount, getElement } from "dom.js";
import { areTracksEqual, formatCorrections, parseCorrections } from "records.js";
import { report } from "report.js";
import { commitAnnotations, countReviewed, isEdited, state, updateState } from "state.js";

const fileInput = getElement("file-input");
let lastSaveTime = 0; // milliseconds since the epoch

const getCommand = () => `${report.command} ${state.savedFileName}`;

/**
 * A unique name, such as corrected-20270108-130501.jsonl, in local time.
 *
 * A browser renames a second download of the same name, and the command would apply the first.
 */
function createFileName() {
  lastSaveTime = Math.max(Date.now(), lastSaveTime + 1000);
  const localTime = new Date(lastSaveTime - 60_000 * new Date().getTimezoneOffset());
  const timestamp = localTime.toISOString().slice(0, 19).replace(/[-:]/g, "").replace("T", "-");
  return `corrected-${timestamp}.jsonl`;
}

/** Request a download. A page cannot observe whether it succeeds, so nothing is marked as saved. */
export function saveCorrections() {
  updateState({ savedFileName: createFileName() });
  const unreviewedCount = report.views.length - countReviewed();
  getElement("unreviewed-warning").textContent = unreviewedCount
    ? `${formatCount(unreviewedCount, "file")} not reviewed yet.`
    : "";
  getElement("saved-name").textContent = state.savedFileName;
  getElement("directory").textContent = report.directory;
  getElement("command").textContent = getCommand();
  getElement("copy-status").textContent = "";
  getElement("save-dialog").showModal();
  const blob = new Blob([formatCorrections(report, state.annotations)], {
    type: "application/jsonl",
  });
  createElement("a", { href: URL.createObjectURL(blob), download: state.savedFileName }).click();
}

export const chooseFile = () => fileInput.click();

/** Replace the annotations of the views that `file` has records for, as one undoable step. */
async function loadCorrections(file) {
  const { annotations, unknownSources } = parseCorrections(report, await file.text());
  let replacedCount = 0;
  for (const [index, annotation] of annotations) {
    const view = report.views[index];
    const isDifferent = !areTracksEqual(annotation.tracks, state.annotations[index].tracks);
    if (isEdited(view) && isDifferent) replacedCount += 1;
    if (areTracksEqual(annotation.tracks, view.detectedTracks))
      annotation.tracks = view.detectedTracks;
  }
  const sentences = [
    `Loaded ${formatCount(annotations.size, "file")} from ${file.name}.`,
    replacedCount &&
      `It replaced your corrections to ${formatCount(replacedCount, "file")}; Undo restores them.`,
    unknownSources.length &&
      `Skipped ${formatCount(unknownSources.length, "file")} not on this page, ` +
        `such as ${unknownSources[0]}.`,
  ];
  const message = sentences.filter(Boolean).join(" ");
  commitAnnotations(annotations, { selectedId: null, tool: "select", message });
}

async function copyText(text) {
  try {
    await navigator.clipboard.writeText(text);
    getElement("copy-status").textContent = "Copied.";
  } catch {
    getElement("copy-status").textContent = "The browser denied access to the clipboard.";
  }
}

fileInput.addEventListener("change", async () => {
  const [file] = fileInput.files;
  fileInput.value = ""; // so that choosing the same file again is a change
  try {
    if (file) await loadCorrections(file);
  } catch (error) {
    updateState({ message: `Cannot load ${file.name}: ${error.message}. Nothing was changed.` });
  }
});
getElement("copy-command").addEventListener("click", () => copyText(getCommand()));
getElement("copy-corrections").addEventListener("click", () =>
  copyText(formatCorrections(report, state.annotations)),
);
