// The run of lines that the page holds. It is bounded, however long the log is.

import { paint } from "./ansi.js";

const MAX_LINES = 5000;
const MAX_CHARACTERS = 1_000_000;

export class LogWindow {
  #element;
  #tags;
  #characters = 0;
  #sizes = new WeakMap();
  #pens = new Map(); // A colour lasts beyond its line, for each stream of each program.

  /** `tags` has the words, if any, by which lines name their `task` and their `rank`. */
  constructor(element, tags) {
    this.#element = element;
    this.#tags = tags;
  }

  get first() {
    return Number(this.#element.firstChild?.dataset.seq ?? 0);
  }

  get last() {
    return Number(this.#element.lastChild?.dataset.seq ?? 0);
  }

  get overfull() {
    return this.#element.childElementCount > MAX_LINES || this.#characters > MAX_CHARACTERS;
  }

  row(seq) {
    return this.#element.querySelector(`[data-seq="${seq}"]`);
  }

  /** Marks this line, if it is here, and no other. */
  mark(seq) {
    this.#element.querySelector(".is-current")?.classList.remove("is-current");
    const row = this.row(seq);
    row?.classList.add("is-current");
    return row;
  }

  clear() {
    this.#element.replaceChildren();
    this.#characters = 0;
    this.#pens.clear();
  }

  append(lines) {
    this.#element.append(...this.#counted(lines, this.#pens));
  }

  prepend(lines) {
    this.#element.prepend(...this.#counted(lines, new Map()));
  }

  /** Drops lines from one end, "firstChild" or "lastChild", until the rest are within bounds. */
  trim(end) {
    let count = this.#element.childElementCount;
    while (count-- > MAX_LINES || this.#characters > MAX_CHARACTERS) {
      this.#characters -= this.#sizes.get(this.#element[end]);
      this.#element[end].remove();
    }
  }

  /** Rows for lines that will be drawn again, and so leave the colours as they were. */
  drafts(lines) {
    return lines.map((line) => this.#row(line, new Map([[source(line), this.#pens.get(source(line))]])));
  }

  #counted(lines, pens) {
    return lines.map((line) => {
      const row = this.#row(line, pens);
      row.dataset.seq = line.seq;
      this.#sizes.set(row, line.text.length);
      this.#characters += line.text.length;
      return row;
    });
  }

  #row(line, pens) {
    const row = document.createElement("div");
    row.className = `log-line log-${line.stream}${line.error ? " log-error" : ""}`;
    const tags = ["task", "rank"].filter((name) => this.#tags[name]).map((name) => `${this.#tags[name]} ${line[name]}`);
    if (line.stream === "system") tags.push("gpuyard");
    if (tags.length) {
      row.append(Object.assign(document.createElement("span"), { className: "log-tag", textContent: `[${tags.join(", ")}] ` }));
    }
    pens.set(source(line), paint(row, line.text, pens.get(source(line))));
    return row;
  }
}

const source = (line) => `${line.task}/${line.rank}/${line.stream}`;
