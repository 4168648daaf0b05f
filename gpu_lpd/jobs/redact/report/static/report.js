// The read-only data that `writer.py` embeds in the page.

import { getElement } from "dom.js";
import { parseTracks } from "records.js";

export const report = JSON.parse(getElement("report").textContent);

report.views.forEach((view, index) => {
  const { source, page, video_track: videoTrack, width, height, frame } = view.records[0];
  const part = page ? `, page ${page}` : videoTrack ? `, video track ${videoTrack}` : "";
  Object.assign(view, {
    index,
    width,
    height,
    title: source + part,
    isVideo: frame !== undefined,
    detectedTracks: parseTracks(view.records),
  });
});

/** The ID of an embedded image, or null if it is not embedded. `images.py` lists the names. */
export function findImageId(view, frame, name) {
  const id = `${view.index}/${frame}/${name}`;
  return getElement(id) && id;
}

export const getImageUrl = id => getElement(id).textContent;

export function formatTime(view, frame) {
  const centiseconds = Math.round(100 * view.records[frame].time);
  const seconds = ((centiseconds % 6000) / 100).toFixed(2).padStart(5, "0");
  return `${Math.floor(centiseconds / 6000)}:${seconds}`;
}
