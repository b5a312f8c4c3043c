// The log's controls: its filters, following, the first error, and links to a line, such as #L120.

import { collect } from "./log-api.js";
import { searchAfresh } from "./log-search.js";
import { card, filter, follow, isFollowing, openAtEnd, part, showLine } from "./log-view.js";

const download = part("download");

function setFilter(changes) {
  Object.assign(filter, changes);
  for (const name of ["rank", "task"]) if (part(name)) part(name).value = filter[name];
  part("errors").setAttribute("aria-pressed", filter.errors);
  card.classList.toggle("shows-errors", filter.errors);
  card.classList.toggle("is-filtered", Object.values(filter).some(Boolean));
  download.search = new URLSearchParams(Object.entries(filter).filter(([, value]) => value));
  searchAfresh();
}

/** The line among its neighbours. */
function showInPlace(seq, changes = {}) {
  const wanted = { errors: false, ...changes };
  const afresh = Object.entries(wanted).some(([name, value]) => filter[name] !== value);
  setFilter(wanted);
  return showLine(seq, afresh);
}

async function showFirstError() {
  part("matches").textContent = "Searching…";
  try {
    const query = { ...filter, errors: true, after: 0 };
    const [line] = (await collect(card.dataset.job, query, 1, new AbortController().signal)).lines;
    if (line) await showInPlace(line.seq);
    else part("matches").textContent = "No errors";
  } catch {
    part("matches").textContent = "The search failed";
  }
}

function showLinked(hash) {
  const seq = Number(/^#L([1-9][0-9]{0,8})$/.exec(hash)?.[1]);
  if (seq) showInPlace(seq, { rank: "", task: "" }).then(() => card.scrollIntoView({ block: "nearest" }));
  return Boolean(seq);
}

for (const name of ["rank", "task"]) {
  part(name)?.addEventListener("change", ({ target }) => {
    if (!target.reportValidity()) return;
    setFilter({ [name]: target.value && String(Number(target.value)) });
    openAtEnd();
  });
}
part("errors").addEventListener("click", () => {
  setFilter({ errors: !filter.errors });
  openAtEnd();
});
part("first-error").addEventListener("click", showFirstError);
part("follow").addEventListener("click", () => follow(!isFollowing()));
part("end").addEventListener("click", () => {
  follow(true);
  part("view").focus({ preventScroll: true });
});
part("lines").addEventListener("click", ({ target }) => {
  const row = target.closest("[data-seq]");
  if (row && filter.errors && getSelection().isCollapsed) showInPlace(Number(row.dataset.seq));
});
// A link is followed also when the address already ends with it.
document.addEventListener("click", ({ target }) => {
  if (target.closest("a[href^='#L']")?.hash === location.hash) showLinked(location.hash);
});
addEventListener("hashchange", () => showLinked(location.hash));

if (!showLinked(location.hash)) openAtEnd();
