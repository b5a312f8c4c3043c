// Searching the whole log. The server finds each match, and the page marks those that are on show.

import { END, collect } from "./log-api.js";
import { card, filter, lines, part, showLine, topLine } from "./log-view.js";

const TYPING_MS = 300;
const MOST_COUNTED = 1000;
const MOST_MARKED = 3000;

const box = part("search");
let typing = null;
let seeking = null;
let counting = null;
let matches = null; // The first of them, once counted.
let current = 0;

const read = (query, count, control) => collect(card.dataset.job, { ...filter, search: box.value, ...query }, count, control.signal);
const say = (text) => (part("matches").textContent = text);

function sayPlace() {
  if (!current) return;
  const place = (matches?.lines.findIndex((line) => line.seq === current) ?? -1) + 1;
  const count = `${matches?.lines.length.toLocaleString("en")}${matches?.more ? "+" : ""}`;
  say(place ? `${place.toLocaleString("en")} of ${count}` : `Line ${current.toLocaleString("en")}`);
}

async function count() {
  counting?.abort();
  const own = (counting = new AbortController());
  matches = await read({ after: 0 }, MOST_COUNTED, own).catch(() => (own === counting ? null : matches));
  sayPlace();
}

/** Goes to the next match or the one before, and round the log's end if need be. */
async function seek(backwards = false) {
  clearTimeout(typing);
  seeking?.abort();
  if (!box.value) return;
  const own = (seeking = new AbortController());
  const from = current || topLine() - (backwards ? 0 : 1);
  const stretches = backwards ? [{ before: from }, { before: END, after: from - 1 }] : [{ after: from }, { after: 0 }];
  say("Searching…");
  try {
    for (const stretch of stretches) {
      const [line] = (await read(stretch, 1, own)).lines;
      if (!line) continue;
      current = line.seq;
      sayPlace();
      // A log that has grown since has more of them.
      if (!counting || (matches && !matches.more && current > (matches.lines.at(-1)?.seq ?? 0))) count();
      return showLine(current);
    }
    say("No match");
  } catch (error) {
    if (!own.signal.aborted) say(error.status === 400 ? "Cannot search for that" : "The search failed");
  }
}

export function searchAfresh(afterMs = 0) {
  clearTimeout(typing);
  seeking?.abort();
  counting?.abort();
  [counting, matches, current] = [null, null, 0];
  say("");
  lines.mark(0);
  markMatches();
  part("previous").disabled = part("next").disabled = !box.value;
  if (afterMs) typing = setTimeout(seek, afterMs);
}

function* rangesIn(row, pattern) {
  const walker = document.createTreeWalker(row, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) if (!walker.currentNode.parentElement.matches(".log-tag")) nodes.push(walker.currentNode);
  const locate = (offset) => {
    for (const node of nodes) {
      if (offset <= node.length) return [node, offset];
      offset -= node.length;
    }
  };
  for (const found of nodes.map((node) => node.data).join("").matchAll(pattern)) {
    const range = new Range();
    range.setStart(...locate(found.index));
    range.setEnd(...locate(found.index + found[0].length));
    yield range;
  }
}

function markMatches() {
  if (!CSS.highlights) return; // The current match's line is marked all the same.
  const marks = new Highlight();
  CSS.highlights.set("log-match", marks);
  if (!box.value) return;
  const pattern = new RegExp(box.value.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"), "giu");
  const distance = (row) => Math.abs(row.dataset.seq - (current || lines.last));
  const rows = [...part("lines").children].filter((row) => row.textContent.search(pattern) >= 0);
  for (const row of rows.sort((one, other) => distance(one) - distance(other))) {
    for (const range of rangesIn(row, pattern)) if (marks.add(range).size >= MOST_MARKED) return;
  }
}

box.addEventListener("input", () => searchAfresh(TYPING_MS));
box.addEventListener("keydown", (event) => event.key === "Enter" && !event.isComposing && seek(event.shiftKey));
part("next").addEventListener("click", () => seek());
part("previous").addEventListener("click", () => seek(true));
card.addEventListener("log:drawn", markMatches);
