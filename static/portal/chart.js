// Draws each [data-chart] from the table inside it.

import uPlot from "../vendor/uplot/uPlot.esm.js";

const LEGEND_PX = 32;
const COLOURS = 6;
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const drawn = new Map();

// A canvas understands neither variables nor light-dark().
function resolve(figure, variable) {
  const probe = figure.appendChild(document.createElement("span"));
  probe.style.color = `var(${variable})`;
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

// Each bar is drawn from zero up to the sum so far, the tallest first. Negative values stack downwards.
function stack(columns, count) {
  const above = Array(count).fill(0);
  const below = Array(count).fill(0);
  for (const column of columns.filter(({ kind }) => kind === "bars")) {
    column.tops = column.values.map((value, at) => (value ? ((value > 0 ? above : below)[at] += value) : null));
  }
}

function draw(figure) {
  const picture = figure.querySelector(".chart-picture");
  const table = figure.querySelector("details table"); // The legend is a table too.
  const [head, ...rows] = table.rows;
  const labels = rows.map((row) => row.cells[0].textContent);
  const columns = [...head.cells].slice(1).map((cell, place) => ({
    name: cell.textContent,
    kind: cell.dataset.kind,
    colour: resolve(figure, `--series-${cell.dataset.tone || place % COLOURS}`),
    texts: rows.map((row) => row.cells[place + 1].textContent),
    values: rows.map((row) => row.cells[place + 1].dataset.value).map((value) => (value ? Number(value) : null)),
  }));
  stack(columns, rows.length);
  const layers = [...columns.filter((it) => it.tops).reverse(), ...columns.filter((it) => !it.tops)];
  const axis = { stroke: resolve(figure, "--tblr-secondary"), font: "11px Inter, sans-serif", ticks: { show: false } };
  const options = {
    width: picture.clientWidth,
    height: parseFloat(getComputedStyle(picture).minHeight) - LEGEND_PX,
    cursor: { y: false, drag: { x: false }, points: { show: false }, bind: { click: () => null } },
    legend: { markers: { width: 0, fill: (_, place) => layers[place - 1].colour } },
    scales: {
      x: { time: false, range: [-0.5, rows.length - 0.5] },
      y: { range: (_, least, most) => uPlot.rangeNum(Math.min(least ?? 0, 0), Math.max(most ?? 0, 0) || 1, 0.1, true) },
    },
    axes: [
      {
        ...axis,
        size: 28,
        grid: { show: false },
        space: 24 + 6 * Math.max(...labels.map((label) => label.length)),
        incrs: [1, 2, 3, 5, 7, 14, 30, 60, 120, 365],
        values: (_, places) => places.map((at) => labels[at]),
      },
      {
        ...axis,
        grid: { stroke: resolve(figure, "--tblr-border-color"), width: 1 },
        values: (_, ticks) => ticks.map(compact.format),
      },
    ],
    series: [
      { label: " ", value: (_, at) => labels[at] ?? "" },
      ...layers.map(({ name, kind, colour, texts }) => ({
        label: name,
        value: (_, __, ___, at) => texts[at] ?? "",
        stroke: colour,
        ...(kind === "bars"
          ? { fill: colour, width: 0, paths: uPlot.paths.bars({ size: [0.7, 48] }), points: { show: false } }
          : { width: 2, dash: kind === "dashes" ? [6, 5] : [], points: { show: rows.length < 3, fill: colour } }),
      })),
    ],
  };
  drawn.get(figure)?.destroy();
  const plot = new uPlot(options, [labels.map((_, at) => at), ...layers.map((it) => it.tops ?? it.values)], picture);
  // Hiding one layer of a stack would leave the others at a wrong height.
  plot.root.querySelector(".u-legend").addEventListener("click", (event) => event.stopPropagation(), true);
  drawn.set(figure, plot);
}

const drawAll = () => document.querySelectorAll("[data-chart]").forEach(draw);

document.fonts.ready.then(drawAll);
addEventListener("resize", drawAll);
document.addEventListener("live:refreshed", drawAll);
new MutationObserver(drawAll).observe(document.documentElement, { attributeFilter: ["data-bs-theme"] });
