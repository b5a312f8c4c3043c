// Keeps a page current. A socket says when something has changed, and htmx fetches the page and morphs its live parts.

const LEAST_REST_MS = 1000;
const REST_PER_FETCH = 5; // A page that was slow to make rests longer, so a busy server is asked less.
const SAFETY_S = 60; // A hint may be lost.
const WITHOUT_SOCKET_S = 5;
const SILENCE_MS = 40_000; // The server speaks every 15 s.

const live = document.getElementById("live");
const light = document.getElementById("live-light");
const stale = document.getElementById("stale");

let socket = null;
let failures = 0;
let reconnect, silence, next;
let wanted = false;
let fetching = false;
let failed = false;
let beganAt = 0;
let endedAt = performance.now();
let rest = LEAST_REST_MS;
let currentAt = new Date();
let place = null;

const isResting = () => document.hidden || !("topics" in live.dataset);

function show() {
  const [text, tone] = failed ? ["Stale", "red"] : failures ? ["Reconnecting", "amber"] : ["Live", "green"];
  light.textContent = text;
  light.className = `pill pill-state tone-${tone}`;
  light.hidden = !("topics" in live.dataset);
  stale.querySelector("time").textContent = currentAt.toLocaleTimeString();
  stale.hidden = !failed;
  document.body.classList.toggle("is-stale", failed);
}

function plan() {
  clearTimeout(next);
  if (fetching || isResting()) return;
  const timer = Math.min(live.dataset.every || SAFETY_S, failures || failed ? WITHOUT_SOCKET_S : Infinity) * 1000;
  const due = endedAt + (wanted ? rest : Math.max(rest, timer));
  next = setTimeout(() => htmx.trigger(live, "refresh"), due - performance.now());
}

function want() {
  wanted = true;
  plan();
}

function disconnect() {
  clearTimeout(reconnect);
  clearTimeout(silence);
  if (!socket) return;
  socket.onmessage = socket.onclose = null;
  if (socket.readyState === WebSocket.CONNECTING) socket.onopen = (event) => event.target.close();
  else socket.close();
  socket = null;
}

function lost() {
  disconnect();
  reconnect = setTimeout(connect, Math.min(15_000, 500 * 2 ** failures) * (1 + Math.random() / 2));
  if (!failures++) want(); // The page's answer tells whether the server is away, or the reader's access is gone.
  show();
}

function connect() {
  disconnect();
  const scheme = location.protocol === "https:" ? "wss" : "ws";
  socket = new WebSocket(`${scheme}://${location.host}/ws/changes?topics=${live.dataset.topics}`);
  silence = setTimeout(lost, SILENCE_MS);
  socket.onclose = lost;
  socket.onmessage = (event) => {
    clearTimeout(silence);
    silence = setTimeout(lost, SILENCE_MS);
    failures = 0;
    show();
    if (JSON.parse(event.data).changed) want();
  };
}

function wakeOrRest() {
  if (isResting()) disconnect();
  else if (!socket) connect();
  plan();
}

// What the reader has opened, typed or chosen is theirs, and so is all that a script draws in [data-keep].
Object.assign(Idiomorph.defaults.callbacks, {
  beforeNodeMorphed: (node, fresh) =>
    !node.matches?.("[data-keep], textarea, select, input:not([type=hidden])") && !node.isEqualNode(fresh),
  beforeAttributeUpdated: (name) => name !== "open",
});

// The browser's own scroll anchoring does not hold through a morph, so a new notice would push down what is being read.
function notePlace() {
  const inView = (element) => {
    const { top, height } = element.getBoundingClientRect();
    return height > 0 && top >= 0 && top < innerHeight;
  };
  const candidates = scrollY ? [...document.querySelectorAll("main :focus"), ...document.querySelectorAll("main [id]")] : [];
  const element = candidates.find(inView);
  place = element && { element, top: element.getBoundingClientRect().top };
}

function keepPlace() {
  const moved = place?.element.checkVisibility() ? place.element.getBoundingClientRect().top - place.top : 0;
  if (Math.abs(moved) >= 1) scrollBy({ top: moved, behavior: "instant" });
  place = null;
}

live.addEventListener("htmx:beforeSwap", notePlace);

live.addEventListener("htmx:beforeRequest", () => {
  [fetching, wanted, beganAt] = [true, false, performance.now()];
});

live.addEventListener("htmx:afterRequest", ({ detail }) => {
  [fetching, failed, endedAt] = [false, !detail.successful, performance.now()];
  rest = Math.max(LEAST_REST_MS, Math.min(30_000, REST_PER_FETCH * (endedAt - beganAt)));
  if (!failed) currentAt = new Date();
  show();
  keepPlace();
  if (isResting()) disconnect();
  plan();
  if (!failed) document.dispatchEvent(new Event("live:refreshed"));
});

document.addEventListener("visibilitychange", wakeOrRest);
addEventListener("online", () => isResting() || connect());
addEventListener("pagehide", disconnect);
addEventListener("pageshow", wakeOrRest);
show();
