// Files from the browser become an upload: they are packed as the client packs them, and sent to the same route.

const NEVER_UPLOADED = new Set([".git", ".gpuyard", "__pycache__", "node_modules", ".DS_Store"]);
const ENVIRONMENT_MARK = /^(.*\/)(pyvenv\.cfg$|conda-meta\/)/;
const MAX_FILES = 50_000;
const MAX_UNPACKED_BYTES = 2 ** 31;
const BLOCK = 512;
const bytes = (text) => new TextEncoder().encode(text);
const part = (name) => document.getElementById(`files-${name}`);

export function takeFiles(form, changed) {
  const box = document.getElementById("files");
  const [drop, progress] = [box.querySelector(".drop"), box.querySelector("progress")];
  let latest;

  function showOwn(text) {
    part("own").textContent = text;
    for (const name of ["own", "remove"]) part(name).hidden = !text;
    for (const other of [part("none"), part("starter")]) if (other) other.hidden = Boolean(text);
  }

  function setBusy(busy) {
    progress.hidden = !busy;
    progress.removeAttribute("value");
    for (const button of form.querySelectorAll("[data-orders], [name=action]")) button.disabled = busy;
  }

  async function take(finding) {
    latest?.abort();
    const { signal } = (latest = new AbortController());
    part("error").hidden = true;
    setBusy(true);
    try {
      const files = withoutClutter(await finding);
      const isArchive = files.length === 1 && /\.(tar\.gz|tgz)$/i.test(files[0].path);
      const archive = isArchive ? files[0].file : await pack(files);
      if (archive.size > box.dataset.maxBytes) {
        throw new Error(`Packed, they have ${size(archive.size)}, and the limit is ${size(box.dataset.maxBytes)}.`);
      }
      const upload = await send(form, box.dataset.uploads, archive, signal, (done) => (progress.value = done));
      form.elements.upload.value = upload.id;
      const what = files.length === 1 ? files[0].path : `${upload.files.toLocaleString("en")} files`;
      showOwn(`${what}, ${size(upload.size)}`);
      if (form.elements.command && !isArchive) nameInCommand(form.elements.command, files);
      changed();
    } catch (error) {
      if (signal.aborted) return;
      part("error").textContent = `These files were not uploaded. ${error.message}`;
      part("error").hidden = false;
    }
    setBusy(false);
  }

  box.addEventListener("change", ({ target }) => {
    const files = [...target.files].map((file) => ({ file, path: file.webkitRelativePath.replace(/^[^/]*\//, "") || file.name }));
    target.value = "";
    if (files.length) take(files);
  });
  for (const type of ["dragover", "dragleave", "drop"]) {
    form.addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      drop.classList.toggle("is-target", type === "dragover");
      if (type === "drop") take(dropped(event.dataTransfer));
    });
  }
  part("remove").addEventListener("click", () => {
    form.elements.upload.value = "";
    showOwn("");
    document.getElementById("pick-files").focus();
  });
}

async function dropped(transfer) {
  const entries = [...transfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
  if (!entries.length) return [...transfer.files].map((file) => ({ file, path: file.name }));
  const root = entries.length === 1 && entries[0].isDirectory ? `${entries[0].fullPath}/` : "/";
  const files = [];
  while (entries.length && files.length <= MAX_FILES) {
    const entry = entries.pop();
    if (entry.isFile) {
      files.push({ file: await new Promise((...ends) => entry.file(...ends)), path: entry.fullPath.slice(root.length) });
    } else if (!NEVER_UPLOADED.has(entry.name)) {
      const reader = entry.createReader();
      for (let more; (more = await new Promise((...ends) => reader.readEntries(...ends))).length; ) entries.push(...more);
    }
  }
  if (entries.length) throw new Error(`A folder has at most ${MAX_FILES.toLocaleString("en")} files.`);
  return files;
}

function withoutClutter(all) {
  const environments = [...new Set(all.map(({ path }) => ENVIRONMENT_MARK.exec(path)?.[1]).filter(Boolean))];
  const files = all.filter(
    ({ path }) =>
      !path.split("/").some((name) => NEVER_UPLOADED.has(name)) && !environments.some((each) => path.startsWith(each)),
  );
  if (!files.length) throw new Error("There is no file among them to upload.");
  if (files.length > MAX_FILES || files.reduce((sum, { file }) => sum + file.size, 0) > MAX_UNPACKED_BYTES) {
    throw new Error(`A folder has at most ${MAX_FILES.toLocaleString("en")} files and 2 GiB. Keep data on a volume.`);
  }
  return files;
}

// A command for train.py is pointed at main.py, if that is the one such file that came.
function nameInCommand(command, files) {
  const paths = files.map(({ path }) => path);
  command.value = command.value.replace(/(?<=^|\s)[\w.-]+(\.(?:py|sh|pov|blend))(?=\s|$)/, (name, ending) => {
    const alike = paths.filter((path) => path.endsWith(ending) && !path.includes("/"));
    if (paths.includes(name) || alike.length !== 1) return name;
    const path = alike[0].startsWith("-") ? `./${alike[0]}` : alike[0];
    return /^[\w./-]+$/.test(path) ? path : `'${path.replaceAll("'", "'\\''")}'`;
  });
}

// A gzipped tar archive. Each name goes in a pax header, which takes any length and any script.
async function pack(files) {
  const pieces = [];
  const add = (type, mode, modifiedS, content) =>
    pieces.push(header(type, mode, content.size, modifiedS), content, new Uint8Array(-content.size & (BLOCK - 1)));
  for (const { file, path } of files) {
    const rest = bytes(` path=${path}\n`).length;
    const length = rest + String(rest + String(rest).length).length; // It counts its own digits.
    add("x", 0o644, 0, new Blob([`${length} path=${path}\n`]));
    // A browser does not say which files are executable.
    const isProgram = /^(#!|\x7fELF)/.test(await file.slice(0, 4).text());
    add("0", isProgram ? 0o755 : 0o644, Math.max(0, Math.floor(file.lastModified / 1000)), file);
  }
  const tar = new Blob([...pieces, new Uint8Array(2 * BLOCK)]);
  return new Response(tar.stream().pipeThrough(new CompressionStream("gzip"))).blob();
}

function header(type, mode, length, modifiedS) {
  const block = new Uint8Array(BLOCK);
  const octal = (number, digits) => number.toString(8).padStart(digits, "0");
  const fields = { 0: "file", 100: octal(mode, 7), 124: octal(length, 11), 136: octal(modifiedS, 11), 148: " ".repeat(8), 156: type, 257: "ustar\x0000" };
  for (const [offset, text] of Object.entries(fields)) block.set(bytes(text), Number(offset));
  block.set(bytes(`${octal(block.reduce((sum, byte) => sum + byte, 0), 6)}\0`), 148);
  return block;
}

// Not fetch, which cannot tell how much it has sent.
function send(form, route, archive, signal, onProgress) {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const request = Object.assign(new XMLHttpRequest(), { responseType: "json" });
    request.open("POST", `${route}?${new URLSearchParams({ project: form.elements.project.value })}`);
    request.setRequestHeader("Content-Type", "application/gzip");
    request.setRequestHeader("X-CSRFToken", form.elements.csrfmiddlewaretoken.value);
    request.upload.onprogress = ({ loaded, total }) => onProgress(loaded / total);
    request.onloadend = () => {
      if (request.status === 201) resolve(request.response);
      else reject(new Error(request.response?.detail ?? "The connection broke. Try again."));
    };
    signal.onabort = () => request.abort();
    request.send(archive);
  });
}

function size(count) {
  return count < 2 ** 20 ? `${Math.ceil(count / 1024)} KiB` : `${(count / 2 ** 20).toFixed(1)} MiB`;
}
