// The part of a log that is on show: it follows the end over a socket, or stays wherever its reader has gone.

import { END, collect } from "./log-api.js";
import { LogWindow } from "./log-window.js";

const OPENING_LINES = 1000;
const STEP_LINES = 500;
const AROUND_LINES = 150;
const MAX_BEHIND_LINES = 20_000;
const SILENCE_MS = 10_000;
const NO_ACCESS = 4403;
const CANNOT_OPEN = 4409;

export const part = (name) => document.getElementById(`log-${name}`);
export const card = document.getElementById("log");
export const filter = { rank: "", task: "", errors: false };
export const lines = new LogWindow(part("lines"), { rank: "ranks" in card.dataset && "rank", task: card.dataset.tasks });
const view = part("view");
const job = card.dataset.job;

let socket = null;
let retry = null;
let failures = 0;
let heardAt = 0;
let loading = null; // Aborts the one read that may be under way.
let earliest = 0; // The line before which there is more to show, or 0.
let cursor = 0; // The last line that was looked at.
let following = true;
let paused = false; // The window does not reach the end, so later lines wait on the server.
let scrolledTo = 0;

const isFiltered = () => Object.values(filter).some(Boolean);
const isOfSource = (line) => ["rank", "task"].every((name) => filter[name] === "" || Number(filter[name]) === line[name]);

function showStatus(text, tone, stale = false) {
  if (part("status").textContent !== text) part("status").textContent = text;
  part("status").className = `pill pill-state tone-${tone}`;
  card.classList.toggle("is-stale", stale);
}

function tryAgain(what) {
  showStatus("Stale: reconnecting", "amber", true);
  retry = setTimeout(what, Math.min(10_000, 500 * 2 ** failures++) * (1 + Math.random() / 2));
}

function disconnect() {
  clearTimeout(retry);
  if (!socket) return;
  socket.onmessage = socket.onclose = null;
  if (socket.readyState === WebSocket.CONNECTING) socket.onopen = (event) => event.target.close();
  else socket.close();
  socket = null;
}

function connect() {
  disconnect();
  paused = false;
  heardAt = performance.now();
  const scheme = location.protocol === "https:" ? "wss" : "ws";
  socket = new WebSocket(`${scheme}://${location.host}/ws/jobs/${job}/logs?after=${cursor}`);
  socket.onmessage = (event) => receive(JSON.parse(event.data));
  socket.onclose = (event) => {
    socket = null;
    if (event.code === NO_ACCESS) showStatus("Stale: reload to sign in", "red", true);
    else if (event.code === CANNOT_OPEN) showStatus("The next lines cannot be decrypted: ask an operator", "red", true);
    else tryAgain(connect);
  };
}

function pause() {
  disconnect();
  paused = true;
  part("unfinished").replaceChildren();
  showStatus("Paused while you read", "grey");
}

/** Runs a read in place of any other. After a failure that may pass, `again` is tried. */
async function load(read, again) {
  loading?.abort();
  const own = (loading = new AbortController());
  view.setAttribute("aria-busy", "true");
  try {
    await read((query, count) => collect(job, { ...filter, ...query }, count, own.signal));
  } catch (error) {
    if (own.signal.aborted) return;
    const passes = !error.status || error.status >= 500 || error.status === 429;
    if (passes && again) tryAgain(again);
    else showStatus(passes ? "The lines did not load" : error.message, "red", true);
  } finally {
    if (loading === own) {
      loading = null;
      view.removeAttribute("aria-busy");
    }
  }
}

function fill(earlier, later = []) {
  lines.clear();
  lines.append([...earlier.lines, ...later]);
  earliest = earlier.more ? earlier.edge : 0;
  part("unfinished").replaceChildren();
  part("empty").hidden = true;
  scrolledTo = view.scrollTop;
}

export function openAtEnd() {
  disconnect();
  following = true;
  return load(async (read) => {
    const found = await read({ before: END }, OPENING_LINES);
    fill(found);
    cursor = found.end;
    dropEarliest();
    connect();
    settle();
  }, openAtEnd);
}

/** Puts the line in the middle of the view, and marks it. With `afresh`, what is on show is read again. */
export async function showLine(seq, afresh = false) {
  following = false;
  if (afresh || loading || !lines.row(seq)) {
    pause();
    await load(async (read) => {
      const [earlier, later] = await Promise.all([read({ before: seq }, AROUND_LINES), read({ after: seq - 1 }, AROUND_LINES)]);
      fill(earlier, later.lines);
      cursor = Math.min(later.edge, later.end);
      if (!later.more) connect();
    });
  }
  const row = lines.mark(seq);
  settle();
  if (row) view.scrollTop += row.getBoundingClientRect().top - view.getBoundingClientRect().top - view.clientHeight / 3;
  scrolledTo = view.scrollTop;
}

export function follow(wanted) {
  following = wanted;
  if (wanted && (paused || loading)) openAtEnd();
  settle();
}

export const isFollowing = () => following;

/** The first line in sight. */
export function topLine() {
  const top = view.getBoundingClientRect().top;
  const row = [...part("lines").children].find((each) => each.getBoundingClientRect().bottom > top);
  return Number(row?.dataset.seq ?? 1);
}

function receive(page) {
  failures = 0;
  heardAt = performance.now();
  noticeScrolling();
  lines.append(page.results.filter((line) => isOfSource(line) && (line.error || !filter.errors)));
  cursor = page.cursor;
  const drafts = filter.errors ? [] : page.unfinished.filter(isOfSource);
  part("unfinished").replaceChildren(...lines.drafts(drafts));
  part("empty").hidden = lines.last > 0 || drafts.length > 0;
  part("empty").textContent = whyEmpty(page);
  showStatus(page.complete ? "Complete" : "Live", page.complete ? "grey" : "green");
  if (page.complete) disconnect();
  if (!following) dropLatest();
  else if (page.last_seq - cursor > MAX_BEHIND_LINES) openAtEnd();
  else dropEarliest();
  settle();
}

function dropEarliest() {
  if (!lines.overfull) return;
  lines.trim("firstChild");
  earliest = lines.first;
}

function dropLatest() {
  if (!lines.overfull) return;
  lines.trim("lastChild");
  cursor = lines.last;
  pause();
}

function whyEmpty(page) {
  if ("simulated" in card.dataset && !page.last_seq) return "A simulated job runs no program, so it prints nothing.";
  if (isFiltered() && page.last_seq) return `No ${filter.errors ? "errors" : "such lines"}${page.complete ? "" : " so far"}.`;
  return page.complete ? "The job printed nothing." : "Nothing yet. Lines show here as the job prints them.";
}

function showFollowing() {
  part("end").hidden = following;
  part("follow").setAttribute("aria-pressed", following);
}

function settle() {
  view.style.setProperty("--log-digits", Math.max(3, String(cursor).length));
  part("earlier").hidden = !earliest;
  part("later").hidden = !paused;
  showFollowing();
  if (following) view.scrollTop = view.scrollHeight;
  scrolledTo = view.scrollTop;
  card.dispatchEvent(new Event("log:drawn"));
}

/** Only moving up stops the following: new lines also put the end out of sight, for a moment. */
function noticeScrolling() {
  if (view.scrollTop === scrolledTo || loading) return;
  const atEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 8;
  if (!atEnd && view.scrollTop < scrolledTo) following = false;
  else if (atEnd && paused) showLater();
  else if (atEnd) following = true;
  scrolledTo = view.scrollTop;
  showFollowing();
}

/** Does `change` so that what the reader sees stays where it is. */
function keepingPlace(anchor, change) {
  const top = anchor?.getBoundingClientRect().top;
  change();
  if (anchor?.isConnected) view.scrollTop += anchor.getBoundingClientRect().top - top;
}

function showEarlier() {
  following = false;
  load(async (read) => {
    const found = await read({ before: earliest }, STEP_LINES);
    keepingPlace(lines.row(lines.first), () => lines.prepend(found.lines));
    earliest = found.more ? found.edge : 0;
    dropLatest();
    settle();
  });
}

function showLater() {
  load(async (read) => {
    const found = await read({ after: cursor }, STEP_LINES);
    keepingPlace(lines.row(lines.last), () => {
      lines.append(found.lines);
      dropEarliest();
    });
    cursor = found.edge;
    if (!found.more) connect();
    settle();
  });
}

view.addEventListener("scroll", noticeScrolling);
// In a narrower window lines wrap, which pushes the end out of sight.
new ResizeObserver(() => {
  noticeScrolling();
  if (!following) return;
  view.scrollTop = view.scrollHeight;
  scrolledTo = view.scrollTop;
}).observe(view);
part("earlier").addEventListener("click", showEarlier);
part("later").addEventListener("click", showLater);

// A socket can die without closing. The page's own refresh then knows of lines that never came.
setInterval(() => {
  if (!socket || Number(part("facts").dataset.lastSeq) <= cursor || performance.now() - heardAt < SILENCE_MS) return;
  showStatus("Stale: reconnecting", "amber", true);
  connect();
}, 2000);
