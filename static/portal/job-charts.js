// A job's readings. A few GPUs get a line each. Many get their mean and range, over a strip with a row for each.

import uPlot from "../vendor/uplot/uPlot.esm.js";

const MOST_LINES = 8;
const HEIGHT = 150;
const AXIS_WIDTH = 58;
const RIGHT_PADDING = 14;
// Only those that a label can write without rounding.
const STEPS = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 25, 50, 100, 200, 250, 500, 1000, 2000, 5000, 10_000];
const LEAST_REST_MS = 10_000; // Readings are sampled no oftener than this.

const digits = (value, most) => value.toLocaleString("en", { maximumFractionDigits: most });
const memory = { scale: 1 / 1024, write: (value) => `${digits(value, value < 1 ? 2 : 1)} GiB` };
const littleMemory = { scale: 1, write: (value) => `${digits(value, 0)} MiB` };
const KINDS = {
  utilisation: { scale: 100, write: (value) => `${digits(value, 0)}%` },
  vram: memory,
  temperature: { scale: 1, write: (value) => `${digits(value, 0)} °C`, fromLeast: true },
  power: { scale: 1, write: (value) => `${digits(value, 0)} W` },
  cpu: { scale: 1, write: (value) => digits(value, value < 1 ? 2 : 1) },
  ram: memory,
};

const card = document.getElementById("usage");
const part = (name) => document.getElementById(`usage-${name}`);
const make = (tag, properties = {}, ...children) => {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
};
const known = (values) => values.filter((value) => value !== null);
const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
const across = (lines, reduce) =>
  lines[0].values.map((_, at) => known(lines.map((line) => line.values[at]))).map((each) => (each.length ? reduce(each) : null));

const plots = new Map();
let readings = null;
let reading = null;
let readAt = -Infinity;
let later = null;

// A canvas understands neither variables nor light-dark().
function colour(variable) {
  const probe = card.appendChild(make("span"));
  probe.style.color = `var(${variable})`;
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

const faded = (color, opacity) => color.replace(/^rgb\((.*)\)$/, `rgba($1, ${opacity})`);

function clock(seconds, options = {}) {
  const length = readings.times.at(-1) - readings.times[0];
  const detail = length > 86_400 ? { day: "numeric", month: "short" } : length < 600 ? { second: "2-digit" } : {};
  return new Date(seconds * 1000).toLocaleString("en-GB", { timeZone: readings.zone, hour: "2-digit", minute: "2-digit", ...detail, ...options });
}

function drawStrip(figure, lines, [least, most], kind) {
  const strip = make("canvas", { className: "usage-strip", width: readings.times.length, height: lines.length });
  const pen = strip.getContext("2d");
  pen.fillStyle = colour("--series-0");
  lines.forEach(({ values }, row) =>
    values.forEach((value, at) => {
      pen.globalAlpha = value === null ? 0 : 0.12 + 0.88 * Math.min(Math.max((value - least) / (most - least), 0), 1);
      pen.fillRect(at, row, 1, 1);
    }),
  );
  strip.style.height = `${lines.length * Math.max(1, Math.min(6, Math.floor(128 / lines.length)))}px`;
  const hint = `Each of the ${lines.length} has a row, stronger where higher. Point at one for its name.`;
  const caption = make("div", { className: "usage-pointed", textContent: hint });
  strip.addEventListener("pointermove", ({ offsetX, offsetY }) => {
    const line = lines[Math.floor((offsetY / strip.clientHeight) * lines.length)];
    const at = Math.floor((offsetX / strip.clientWidth) * readings.times.length);
    const value = line?.values[at];
    if (value !== undefined) caption.textContent = `${line.name} at ${clock(readings.times[at])}: ${value === null ? "unknown" : kind.write(value)}`;
  });
  strip.addEventListener("pointerleave", () => (caption.textContent = hint));
  figure.querySelector(".usage-picture").append(strip, caption);
}

function fillTable(figure, lines, kind) {
  const rows = lines.map(({ name, values }) => {
    const seen = known(values);
    const cells = [values.at(-1), ...(seen.length ? [mean(seen), Math.max(...seen)] : [null, null])];
    const written = cells.map((value) => make("td", { className: "number text-end" }, value === null ? "unknown" : kind.write(value)));
    return make("tr", {}, make("th", { scope: "row" }, name), ...written);
  });
  figure.querySelector("details tbody").replaceChildren(...rows);
}

function draw(figure) {
  const chart = readings.charts[figure.dataset.usage];
  const usual = KINDS[figure.dataset.usage];
  const kind = usual === memory && chart?.limit && chart.limit < 1024 ? littleMemory : usual;
  const picture = figure.querySelector(".usage-picture");
  const lines = (chart?.lines ?? []).map(({ name, values }) => ({ name, values: values.map((it) => it && it * kind.scale) }));
  const seen = lines.flatMap(({ values }) => known(values));
  plots.get(figure)?.destroy();
  plots.delete(figure);
  picture.replaceChildren();
  figure.classList.toggle("is-empty", !seen.length);
  figure.querySelector(".usage-now").textContent = "";
  if (!seen.length) return;

  const limit = chart.limit && chart.limit * kind.scale;
  const [lowest, highest] = [Math.min(...seen), Math.max(...seen)];
  const range = kind.fromLeast ? [Math.floor(lowest / 10 - 0.5) * 10, Math.ceil(highest / 10 + 0.5) * 10] : [0, Math.max(limit ?? highest * 1.1, highest) || 1];
  const means = across(lines, mean);
  const isMany = lines.length > MOST_LINES;
  const drawn = isMany
    ? [
        { name: "Highest", values: across(lines, (each) => Math.max(...each)), width: 0 },
        { name: "Mean", values: means },
        { name: "Lowest", values: across(lines, (each) => Math.min(...each)), width: 0 },
      ]
    : lines;
  const tones = drawn.map((_, place) => colour(`--series-${isMany ? 0 : place}`));
  const live = "running" in part("facts").dataset;
  const headline = live ? means.at(-1) : mean(known(means));
  const of = limit && figure.dataset.usage !== "utilisation" ? ` of ${kind.write(limit)}` : "";
  figure.querySelector(".usage-now").textContent = headline === null ? "unknown now" : `${live && lines.length === 1 ? "" : "mean "}${kind.write(headline)}${of}${live ? " now" : ""}`;

  const axis = { stroke: colour("--tblr-secondary"), font: "11px Inter, sans-serif", ticks: { show: false } };
  const half = readings.step_s / 2;
  const options = {
    width: picture.clientWidth,
    height: HEIGHT,
    padding: [8, RIGHT_PADDING, 0, 0],
    tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), readings.zone),
    cursor: { y: false, drag: { x: false }, sync: { key: "usage" } },
    focus: { alpha: 0.2 },
    legend: { markers: { width: 0, fill: (_, place) => (drawn[place - 1].width === 0 ? faded(tones[0], 0.25) : tones[place - 1]) } },
    scales: { x: { range: [readings.times[0] - half, readings.times.at(-1) + half] }, y: { range } },
    axes: [
      { ...axis, size: 26, space: readings.times.at(-1) - readings.times[0] > 86_400 ? 100 : 64, grid: { show: false }, values: (_, ticks) => ticks.map((at) => clock(at)) },
      { ...axis, size: AXIS_WIDTH, space: 28, incrs: STEPS, grid: { stroke: colour("--tblr-border-color"), width: 1 }, values: (_, ticks) => ticks.map(kind.write) },
    ],
    bands: isMany ? [{ series: [1, 3], fill: faded(tones[0], 0.18) }] : [],
    series: [
      { label: " ", value: (_, at) => (at === null ? "" : clock(at)) },
      ...drawn.map(({ name, values, width = 1.5 }, place) => ({
        label: name,
        stroke: width ? tones[place] : "transparent",
        fill: drawn.length === 1 ? faded(tones[0], 0.1) : undefined,
        value: (_, value, __, at) => (at === null ? "" : value === null ? "unknown" : kind.write(value)),
        // A reading between two gaps has no line to be on.
        points: { show: false, size: 4, fill: tones[place], filter: () => values.flatMap((value, at) => (value !== null && (values[at - 1] ?? values[at + 1] ?? null) === null ? [at] : [])) },
        width: width || 1,
      })),
    ],
  };
  plots.set(figure, new uPlot(options, [readings.times, ...drawn.map(({ values }) => values)], picture));
  if (isMany) drawStrip(figure, lines, range, kind);
  fillTable(figure, lines, kind);
}

function drawAll() {
  if (!readings) return;
  const hasAny = Object.values(readings.charts).some(({ lines }) => lines.some(({ values }) => known(values).length));
  part("charts").hidden = !hasAny;
  part("none").hidden = hasAny;
  part("period").hidden = !hasAny && !part("period").value;
  // The page must not shrink while the pictures are made again, or it would scroll.
  card.style.minHeight = `${card.offsetHeight}px`;
  if (hasAny) card.querySelectorAll("[data-usage]").forEach(draw);
  queueMicrotask(() => (card.style.minHeight = ""));
}

function offerParts() {
  const choice = part("part");
  const chosen = choice.value;
  const names = readings.parts.toSorted((one, other) => one.localeCompare(other, "en", { numeric: true }));
  choice.hidden = names.length < 2;
  if (choice === document.activeElement) return;
  choice.replaceChildren(choice.options[0], ...names.map((name) => new Option(name, name)));
  choice.value = names.includes(chosen) ? chosen : "";
}

async function read() {
  clearTimeout(later);
  if (!("started" in part("facts").dataset)) return;
  reading?.abort();
  const own = (reading = new AbortController());
  const query = new URLSearchParams({ period: part("period").value, part: part("part").value });
  readAt = performance.now();
  try {
    const reply = await fetch(`${card.dataset.url}?${query}`, { signal: own.signal });
    readings = await reply.json();
  } catch {
    if (!own.signal.aborted) part("note").textContent = "The latest readings did not load.";
    return;
  }
  const isCut = !part("part").value && readings.shown < readings.parts.length;
  part("note").textContent = isCut ? `These are ${readings.shown} of them. Choose one to see another.` : "";
  offerParts();
  drawAll();
}

document.addEventListener("live:refreshed", () => {
  clearTimeout(later);
  later = setTimeout(read, readAt + LEAST_REST_MS - performance.now());
});
for (const name of ["period", "part"]) part(name).addEventListener("change", read);
let width = card.clientWidth;
new ResizeObserver(() => width !== (width = card.clientWidth) && requestAnimationFrame(drawAll)).observe(card);
new MutationObserver(drawAll).observe(document.documentElement, { attributeFilter: ["data-bs-theme"] });
document.fonts.ready.then(read);
