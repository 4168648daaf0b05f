// The overview: a page of cards, one for each view that passes the filter.

import { createElement, createSvgElement, formatCount, getElement, setChildren } from "dom.js";
import { PAGE_SIZE, openView } from "navigation.js";
import { report } from "report.js";
import { Scene, getBoxes } from "scene.js";
import { FILTERS, getAnnotation, getFilteredViews, isEdited, state, updateState } from "state.js";
import { fitImage } from "viewport.js";

const THUMBNAIL_SIZE = [240, 144];

const filterSelect = getElement("filter");
const searchInput = getElement("search");
let cards = new Map(); // by annotation, for the current page only

export const countPages = () => Math.max(Math.ceil(getFilteredViews().length / PAGE_SIZE), 1);
export const getPageIndex = () => Math.min(state.pageIndex, countPages() - 1);

function describeView(view) {
  const { tracks } = getAnnotation(view);
  const maskCount = tracks.filter(track => track.isMasked).length;
  const parts = [
    view.isVideo && "video",
    tracks.length ? `${maskCount} masked` : "no box",
    maskCount < tracks.length && `${tracks.length - maskCount} not masked`,
    isEdited(view) && "corrected",
  ];
  return parts.filter(Boolean).join(", ");
}

function createCard(view) {
  const { isReviewed, tracks } = getAnnotation(view);
  const scene = new Scene();
  scene.render({
    view,
    frame: view.initialFrame,
    size: THUMBNAIL_SIZE,
    viewport: fitImage(view, THUMBNAIL_SIZE),
    boxes: getBoxes(tracks, view.initialFrame),
    baseImage: "thumbnail",
  });
  return createElement(
    "button",
    { className: "card", title: view.title, onclick: () => openView(view) },
    createSvgElement("svg", { viewBox: `0 0 ${THUMBNAIL_SIZE.join(" ")}` }, scene.element),
    createElement("span", { className: "name" }, view.title.split("/").at(-1)),
    createElement("span", { className: "note" }, describeView(view)),
    createElement("span", { className: "badge", hidden: !isReviewed }, "Reviewed"),
  );
}

export function renderOverview() {
  for (const option of filterSelect.options) {
    const { label, matches } = FILTERS[option.value];
    option.text = `${label} (${report.views.filter(matches).length})`;
  }
  filterSelect.value = state.filter;
  searchInput.value = state.searchText;
  getElement("page-number").textContent = `Page ${getPageIndex() + 1} of ${countPages()}`;

  const start = getPageIndex() * PAGE_SIZE;
  const views = getFilteredViews().slice(start, start + PAGE_SIZE);
  cards = new Map(
    views.map(view => {
      const annotation = getAnnotation(view);
      return [annotation, cards.get(annotation) ?? createCard(view)];
    }),
  );
  setChildren(
    getElement("cards"),
    cards.size ? [...cards.values()] : [new Text("No file matches.")],
  );
}

filterSelect.append(...Object.keys(FILTERS).map(value => createElement("option", { value })));
filterSelect.addEventListener("change", () =>
  updateState({ filter: filterSelect.value, pageIndex: 0 }),
);
searchInput.addEventListener("input", () =>
  updateState({ searchText: searchInput.value, pageIndex: 0 }),
);

const errors = getElement("errors");
errors.hidden = !report.errorRecords.length;
errors
  .querySelector("summary")
  .append(`${formatCount(report.errorRecords.length, "file")} not copied`);
for (const { source, error } of report.errorRecords) {
  errors.querySelector("ul").append(createElement("li", {}, `${source}: ${error}`));
}
