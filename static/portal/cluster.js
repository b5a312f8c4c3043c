// The grid is one tab stop with arrow keys inside, and shows the details of the node that is pointed at or in focus.

const LINGER_MS = 120;
const GAP_PX = 8;

const glance = document.getElementById("glance");
const tiles = () => [...document.querySelectorAll("[data-grid] .tile")];
const tileOf = (event) => event.target.closest?.("[data-grid] .tile");

let stop = null; // the address of the tile that Tab reaches
let shown = null;
let lingering;

function keepOneTabStop() {
  const all = tiles();
  const current = all.find((tile) => tile.href === stop) ?? all[0];
  for (const tile of all) tile.tabIndex = tile === current ? 0 : -1;
}

/** The nearest tile of the next row up or down. */
function across(from, others) {
  const here = from.getBoundingClientRect();
  let row, best;
  for (const tile of others) {
    const { top, left } = tile.getBoundingClientRect();
    if (top === here.top) continue;
    if (top !== (row ??= top)) break;
    const distance = Math.abs(left - here.left);
    if (!best || distance < best.distance) best = { tile, distance };
  }
  return best?.tile;
}

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") return hide();
  const tile = tileOf(event);
  if (!tile || event.altKey || event.ctrlKey || event.metaKey) return;
  const all = tiles();
  const at = all.indexOf(tile);
  const move = {
    ArrowLeft: () => all[at - 1],
    ArrowRight: () => all[at + 1],
    ArrowUp: () => across(tile, all.slice(0, at).reverse()),
    ArrowDown: () => across(tile, all.slice(at + 1)),
    Home: () => all[0],
    End: () => all.at(-1),
  }[event.key];
  if (!move) return;
  event.preventDefault();
  move()?.focus();
});

function hide() {
  clearTimeout(lingering);
  shown?.removeAttribute("aria-describedby");
  shown = null;
  glance.hidden = true;
}

async function load(tile) {
  let markup;
  try {
    const reply = await fetch(`${tile.href}?glance`, { redirect: "error" });
    if (!reply.ok) return;
    markup = await reply.text();
  } catch {
    return; // The page says by itself when the server is away.
  }
  if (shown !== tile) return;
  glance.innerHTML = markup;
  glance.hidden = false;
  tile.setAttribute("aria-describedby", "glance");
  const { left, top, bottom } = tile.getBoundingClientRect();
  const fitsBelow = bottom + GAP_PX + glance.offsetHeight < innerHeight || top < glance.offsetHeight + GAP_PX;
  const x = Math.max(GAP_PX, Math.min(left, document.documentElement.clientWidth - glance.offsetWidth - GAP_PX));
  glance.style.left = `${scrollX + x}px`;
  glance.style.top = `${scrollY + (fitsBelow ? bottom + GAP_PX : top - GAP_PX - glance.offsetHeight)}px`;
}

function attend(tile) {
  if (tile === shown) return;
  hide();
  if (!tile) return;
  shown = tile;
  lingering = setTimeout(load, LINGER_MS, tile);
}

document.addEventListener("pointermove", (event) => event.pointerType === "mouse" && attend(tileOf(event)));
document.addEventListener("focusin", (event) => {
  const tile = tileOf(event);
  attend(tile);
  if (!tile) return;
  stop = tile.href;
  keepOneTabStop();
});
document.addEventListener("live:refreshed", () => {
  keepOneTabStop();
  if (shown?.isConnected) load(shown);
  else hide();
});
keepOneTabStop();
