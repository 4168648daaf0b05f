// Conversion between annotations and JSON Lines records, the format that `redact --from` reads.
//
// An annotation is { isReviewed, tracks }: all that a person can change about one view.

import { memoize } from "dom.js";
import { convertToCorners, createShape } from "geometry.js";
import { extrapolateKeyframes, sortKeyframes } from "tracks.js";

const getViewKey = record =>
  JSON.stringify([record.source, record.page ?? record.video_track ?? 1]);

/** Group the plates of one view's records into tracks. In a video, an ID is the track number. */
export function parseTracks(records) {
  const groups = new Map();
  for (const record of records) {
    const frame = record.frame ?? 0;
    for (const [isMasked, plates] of [
      [true, record.plates],
      [false, record.uncovered ?? []],
    ]) {
      for (const { track, ...plate } of plates.filter(plate => !plate.extrapolated)) {
        const number = "frame" in record ? track : undefined;
        let key = Number.isInteger(number) ? `${isMasked} ${number}` : Symbol();
        if (groups.get(key)?.keyframes.at(-1).frame === frame) key = Symbol(); // a duplicate number
        if (!groups.has(key)) groups.set(key, { number, isMasked, keyframes: [] });
        groups.get(key).keyframes.push({ frame, plate });
      }
    }
  }
  const usedIds = new Set();
  let maxId = [...groups.values()].reduce((max, { number }) => Math.max(max, number ?? 0), 0);
  const tracks = [...groups.values()].map(({ number, isMasked, keyframes }) => {
    const id = Number.isInteger(number) && !usedIds.has(number) ? number : ++maxId;
    usedIds.add(id);
    return { id, isMasked, keyframes: sortKeyframes(keyframes) };
  });
  return tracks.sort((a, b) => a.id - b.id);
}

/** A string that is equal for two lists of tracks if they differ only in order and IDs. */
const computeSignature = memoize(tracks => {
  const describe = ({ isMasked, keyframes }) =>
    JSON.stringify([
      isMasked,
      keyframes.map(key => [key.frame, key.plate.corners, key.plate.manual]),
    ]);
  return tracks.map(describe).sort().join();
});

export const areTracksEqual = (a, b) => a === b || computeSignature(a) === computeSignature(b);

function convertToRecords(view, { isReviewed, tracks }) {
  const records = view.records.map(({ plates, uncovered, ...rest }) => ({ ...rest, plates: [] }));
  for (const track of tracks) {
    for (const { frame, plate } of extrapolateKeyframes(view, track)) {
      const plates = (records[frame][track.isMasked ? "plates" : "uncovered"] ??= []);
      plates.push(view.isVideo ? { ...plate, track: track.id } : plate);
    }
  }
  for (const record of records) record.plates.sort((a, b) => b.score - a.score);
  if (isReviewed) records[0].reviewed = true;
  return records;
}

/** The content of a corrections file: a record for every frame of every view, and the errors. */
export function formatCorrections({ views, errorRecords }, annotations) {
  const records = views.flatMap(view => convertToRecords(view, annotations[view.index]));
  const compare = (a, b) => (a.source > b.source) - (a.source < b.source) || a.page - b.page || 0;
  return [...records, ...errorRecords]
    .sort(compare)
    .map(r => `${JSON.stringify(r)}\n`)
    .join("");
}

/**
 * Parse a corrections file, and throw an `Error` that names the cause if it is invalid.
 *
 * Returns `annotations`, a Map by view index, and the `unknownSources` that match no view.
 */
export function parseCorrections({ views }, text) {
  const viewsByKey = new Map(views.map(view => [getViewKey(view.records[0]), view]));
  const recordsByView = new Map();
  const unknownSources = new Set();
  text.split(/\r\n|\r|\n/).forEach((line, lineIndex) => {
    if (!line.trim()) return;
    try {
      const record = parseRecord(line);
      const view = viewsByKey.get(getViewKey(record));
      if (record.error) return;
      if (!view) return void unknownSources.add(record.source);
      if (!recordsByView.has(view)) recordsByView.set(view, []);
      recordsByView.get(view).push(normalizeRecord(view, record));
    } catch (error) {
      throw new Error(`line ${lineIndex + 1}: ${error.message}`);
    }
  });
  if (!recordsByView.size) throw new Error("it has no record for a file on this page");
  const annotations = new Map();
  for (const [view, records] of recordsByView) {
    const isReviewed = records.some(record => record.reviewed === true);
    annotations.set(view.index, { isReviewed, tracks: parseTracks(records) });
  }
  return { annotations, unknownSources: [...unknownSources] };
}

function parseRecord(line) {
  const record = JSON.parse(line);
  if (typeof record?.source !== "string") throw new Error('expected an object with a "source"');
  return record;
}

/** Validate `record` against its view, and fill in the fields that `redact --from` may omit. */
function normalizeRecord(view, { source, frame, width, height, plates, uncovered, reviewed }) {
  if (width && (width !== view.width || height !== view.height)) {
    throw new Error(
      `the record is ${width}×${height}, but ${source} is ${view.width}×${view.height}`,
    );
  }
  if (view.isVideo && !(Number.isInteger(frame) && frame in view.records)) {
    throw new Error(`"frame" must be in [0, ${view.records.length - 1}], got ${frame}`);
  }
  const normalizePlates = list => {
    if (!Array.isArray(list)) throw new Error('"plates" and "uncovered" must be lists');
    return list.map(plate => normalizePlate(view, plate));
  };
  const lists = { plates: normalizePlates(plates), uncovered: normalizePlates(uncovered ?? []) };
  return { ...(view.isVideo && { frame }), ...lists, reviewed };
}

function normalizePlate(view, plate) {
  const areNumbers = (values, count) =>
    Array.isArray(values) && values.length === count && values.every(Number.isFinite);
  if (!areNumbers(plate?.box, 4)) {
    throw new Error(`"box" must be [x, y, width, height], got ${JSON.stringify(plate?.box)}`);
  }
  const [x, y, width, height] = plate.box;
  const corners = plate.corners ?? convertToCorners([x, y, x + width, y + height]);
  if (!(Array.isArray(corners) && corners.length === 4 && corners.every(p => areNumbers(p, 2)))) {
    throw new Error(`"corners" must be four [x, y] points, got ${JSON.stringify(corners)}`);
  }
  if (Math.min(width, height) < 1 || !createShape(corners, view)) {
    throw new Error(`the box [${plate.box}] has no area inside the image`);
  }
  return { ...plate, corners, score: Number.isFinite(plate.score) ? plate.score : 1 };
}
