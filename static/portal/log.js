// A job's live log: it opens near the end, follows it, and resumes from the last line after any break.

import { LogWindow } from "./log-window.js";

const OPENING_LINES = 1000;
const EARLIER_LINES = 500;
const MAX_BEHIND_LINES = 20_000;
const SILENCE_MS = 10_000;
const NO_ACCESS = 4403;

const part = (name) => document.getElementById(`log-${name}`);
const card = document.getElementById("log");
const view = part("view");
const lines = new LogWindow(part("lines"), { rank: "ranks" in card.dataset && "rank", task: card.dataset.tasks });

let socket = null;
let retry = null;
let failures = 0;
let heardAt = 0;
let cursor = 0; // the last line received
let following = true;
let paused = false; // The window is full and its reader is not at the end, so later lines wait on the server.
let scrolledTo = 0;

/** The log's length when the rest of the page was last refreshed. */
const knownEnd = () => Math.max(cursor, Number(part("facts").dataset.lastSeq));

function showStatus(text, tone, stale = false) {
  if (part("status").textContent !== text) part("status").textContent = text;
  part("status").className = `pill pill-state tone-${tone}`;
  card.classList.toggle("is-stale", stale);
}

function disconnect() {
  clearTimeout(retry);
  if (!socket) return;
  socket.onmessage = socket.onclose = null;
  socket.close();
  socket = null;
}

function connect() {
  disconnect();
  paused = false;
  heardAt = performance.now();
  const scheme = location.protocol === "https:" ? "wss" : "ws";
  socket = new WebSocket(`${scheme}://${location.host}/ws/jobs/${card.dataset.job}/logs?after=${cursor}`);
  socket.onmessage = (event) => receive(JSON.parse(event.data));
  socket.onclose = (event) => {
    socket = null;
    if (event.code === NO_ACCESS) return showStatus("Stale: reload to sign in", "red", true);
    showStatus("Stale: reconnecting", "amber", true);
    retry = setTimeout(connect, Math.min(10_000, 500 * 2 ** failures++) * (1 + Math.random() / 2));
  };
}

function openAtEnd() {
  cursor = Math.max(0, knownEnd() - OPENING_LINES);
  lines.clear();
  scrolledTo = 0;
  following = true;
  connect();
}

function pause() {
  disconnect();
  paused = true;
  cursor = lines.last;
  part("unfinished").replaceChildren();
  showStatus("Paused while you read", "grey");
}

function receive(page) {
  failures = 0;
  heardAt = performance.now();
  noticeScrolling();
  lines.append(page.results);
  cursor = page.results.at(-1)?.seq ?? cursor;
  part("unfinished").replaceChildren(...lines.drafts(page.unfinished));
  part("empty").hidden = cursor > 0 || page.unfinished.length > 0;
  part("empty").textContent = whyEmpty(page);
  showStatus(page.complete ? "Complete" : "Live", page.complete ? "grey" : "green");
  if (page.complete) disconnect();
  if (following) {
    lines.trim("firstChild");
    if (knownEnd() - cursor > MAX_BEHIND_LINES) openAtEnd();
  } else if (lines.overfull) {
    lines.trim("lastChild");
    pause();
  }
  settle();
}

function whyEmpty(page) {
  if ("simulated" in card.dataset) return "A simulated job runs no program, so it prints nothing.";
  return page.complete ? "The job printed nothing." : "Nothing yet. Lines show here as the job prints them.";
}

function settle() {
  view.style.setProperty("--log-digits", Math.max(3, String(cursor).length));
  part("earlier").hidden = lines.first <= 1;
  part("end").hidden = following;
  if (following) view.scrollTop = view.scrollHeight;
  scrolledTo = view.scrollTop;
}

/** Only moving up stops the following: new lines also put the end out of sight, for a moment. */
function noticeScrolling() {
  if (view.scrollTop === scrolledTo) return;
  if (view.scrollHeight - view.scrollTop - view.clientHeight < 8) following = true;
  else if (view.scrollTop < scrolledTo) following = false;
  scrolledTo = view.scrollTop;
  part("end").hidden = following;
  if (following && paused) connect();
}

async function fetchLines(after, through) {
  const found = [];
  while (after < through) {
    const reply = await fetch(`/api/v1/jobs/${card.dataset.job}/logs?after=${after}&limit=${through - after}`);
    if (!reply.ok) throw new Error(reply.statusText);
    found.push(...(await reply.json()).results);
    after = found.at(-1).seq;
  }
  return found;
}

async function showEarlier() {
  following = false;
  const first = lines.first;
  let earlier;
  try {
    earlier = await fetchLines(Math.max(0, first - 1 - EARLIER_LINES), first - 1);
  } catch {
    part("earlier").textContent = "The earlier lines did not load. Try again";
    return;
  }
  if (lines.first !== first) return; // The window moved meanwhile.
  part("earlier").textContent = "Show earlier lines";
  const height = view.scrollHeight;
  lines.prepend(earlier);
  view.scrollTop += view.scrollHeight - height;
  if (lines.overfull) {
    lines.trim("lastChild");
    pause();
  }
  settle();
}

view.addEventListener("scroll", noticeScrolling);
part("earlier").addEventListener("click", showEarlier);
part("end").addEventListener("click", () => {
  following = true;
  if (paused) openAtEnd();
  settle();
  view.focus({ preventScroll: true });
});

// A socket can die without closing. The page's own refresh then knows of lines that never came.
setInterval(() => {
  if (!socket || knownEnd() <= cursor || performance.now() - heardAt < SILENCE_MS) return;
  showStatus("Stale: reconnecting", "amber", true);
  connect();
}, 2000);

openAtEnd();
