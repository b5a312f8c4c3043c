// Uploads in the file browser: picked or dropped files and folders go to the API, a few at a time.

const AT_ONCE = 3;
const CHECK_FIRST_ABOVE = 4 * 2 ** 20;
const MAX_FILES = 20_000;
const browser = document.querySelector("#browser[data-upload]");
const panel = document.getElementById("uploads");
const part = (selector) => panel.querySelector(selector);
let batch = null;
let taken = [];

// Each item is {file, path, replace}.
async function upload(items) {
  if (!items.length) return;
  panel.hidden = false;
  if (items.length > MAX_FILES) {
    part("[role=status]").textContent = `That is more than ${MAX_FILES.toLocaleString("en")} files. Use gpuyard volumes put.`;
    part("[data-cancel]").hidden = !batch;
    return;
  }
  const running = batch;
  batch ??= { waiting: [], flying: new Map(), files: 0, bytes: 0, sent: 0, stored: 0, stop: new AbortController() };
  batch.waiting.push(...items);
  batch.files += items.length;
  batch.bytes += items.reduce((sum, { file }) => sum + file.size, 0);
  if (running) return;
  taken = [];
  part("ul").replaceChildren();
  part("[data-replace]").hidden = true;
  part("[data-cancel]").hidden = part("progress").hidden = false;
  showProgress();
  await Promise.all(Array.from({ length: AT_ONCE }, work));
  finish();
}

async function work() {
  while (batch.waiting.length && !batch.stop.signal.aborted) {
    const item = batch.waiting.shift();
    try {
      if (item.file.size > CHECK_FIRST_ABOVE) await put(item, { check: item.file.size }, null);
      await put(item, {}, item.file);
      batch.stored += 1;
    } catch (error) {
      if (error.code === "file_exists") taken.push(item);
      if (!batch.stop.signal.aborted) complain(error.code === "file_exists" ? error.message : `${item.path}: ${error.message}`);
    }
    batch.flying.delete(item);
    batch.sent += item.file.size;
    showProgress();
  }
}

// Not fetch, which cannot tell how much it has sent.
function put(item, more, body) {
  return new Promise((resolve, reject) => {
    const { signal } = batch.stop;
    signal.throwIfAborted();
    const query = new URLSearchParams({ path: `${browser.dataset.folder}/${item.path}`, replace: Boolean(item.replace), ...more });
    const request = Object.assign(new XMLHttpRequest(), { responseType: "json" });
    const abort = () => request.abort();
    request.open("PUT", `${browser.dataset.upload}?${query}`);
    request.setRequestHeader("Content-Type", "application/octet-stream");
    request.setRequestHeader("X-CSRFToken", browser.querySelector("[name=csrfmiddlewaretoken]").value);
    request.upload.onprogress = ({ loaded }) => {
      batch.flying.set(item, loaded);
      showProgress();
    };
    request.onloadend = () => {
      signal.removeEventListener("abort", abort);
      if (request.status === 201 || request.status === 204) resolve();
      else reject(Object.assign(new Error(request.response?.detail ?? "The connection broke. Try again."), { code: request.response?.code }));
    };
    signal.addEventListener("abort", abort);
    request.send(body);
  });
}

function showProgress() {
  const sent = [...batch.flying.values()].reduce((sum, bytes) => sum + bytes, batch.sent);
  part("progress").value = batch.bytes ? sent / batch.bytes : 0;
  part("[role=status]").ariaBusy = "true"; // A screen reader waits for the end.
  part("[role=status]").textContent = `Uploading ${files(batch.files)}: ${size(sent)} of ${size(batch.bytes)}`;
}

function complain(text) {
  part("ul").append(Object.assign(document.createElement("li"), { textContent: text }));
}

function finish() {
  const { stored, files: all, stop } = batch;
  batch = null;
  const outcome = `Uploaded ${stored < all ? `${stored.toLocaleString("en")} of ` : ""}${files(all)}.`;
  part("[role=status]").ariaBusy = "false";
  part("[role=status]").textContent = stop.signal.aborted ? `Cancelled. ${outcome}` : outcome;
  part("[data-cancel]").hidden = part("progress").hidden = true;
  part("[data-replace]").hidden = !taken.length;
  part("[data-replace]").textContent = `Replace ${files(taken.length)}`;
  if (stored) refresh();
}

async function refresh() {
  const response = await fetch(location.href).catch(() => null);
  if (!response?.ok) return;
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const id of ["listing", "usage", "standing"]) {
    const news = fresh.getElementById(id);
    if (news) document.getElementById(id).replaceWith(news);
  }
}

async function filesIn(entry, found = []) {
  if (found.length > MAX_FILES) return found;
  if (entry.isFile) {
    found.push({ file: await new Promise((...ends) => entry.file(...ends)), path: entry.fullPath.slice(1) });
    return found;
  }
  const reader = entry.createReader();
  for (let some; (some = await new Promise((...ends) => reader.readEntries(...ends))).length; ) {
    for (const child of some) await filesIn(child, found);
  }
  return found;
}

function files(count) {
  return `${count.toLocaleString("en")} file${count === 1 ? "" : "s"}`;
}

function size(bytes) {
  const step = Math.min(4, Math.floor(Math.log2(bytes || 1) / 10));
  return `${Number((bytes / 1024 ** step).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][step]}`;
}

if (browser) {
  for (const button of browser.querySelectorAll("[data-pick]")) {
    const input = document.getElementById(`pick-${button.dataset.pick}`);
    button.addEventListener("click", () => input.click());
    input.addEventListener("change", () => {
      upload([...input.files].map((file) => ({ file, path: file.webkitRelativePath || file.name })));
      input.value = "";
    });
  }
  browser.querySelector("[data-new-folder]").addEventListener("click", ({ currentTarget }) => {
    const form = document.getElementById("new-folder");
    form.hidden = !form.hidden;
    currentTarget.ariaExpanded = String(!form.hidden);
    form.elements.name.focus();
  });
  part("[data-cancel]").addEventListener("click", () => batch?.stop.abort());
  part("[data-replace]").addEventListener("click", () => upload(taken.map((item) => ({ ...item, replace: true }))));

  browser.addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    browser.classList.add("is-target");
  });
  browser.addEventListener("dragleave", () => browser.classList.remove("is-target"));
  browser.addEventListener("drop", async (event) => {
    event.preventDefault();
    browser.classList.remove("is-target");
    const found = [];
    try {
      for (const entry of [...event.dataTransfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean)) await filesIn(entry, found);
    } catch (error) {
      panel.hidden = false;
      return complain(`What was dropped cannot be read: ${error.message}`);
    }
    upload(found);
  });
  addEventListener("beforeunload", (event) => batch && event.preventDefault());
}
