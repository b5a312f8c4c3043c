// The order page: the quote, the job file and the errors follow the form as it is edited.

import { takeFiles } from "./order-files.js";

const SETTLE_MS = 300;
const REQUOTE_MS = 30_000;
const form = document.getElementById("order");
const quote = document.getElementById("quote");
const field = (name) => form.elements.namedItem(name);
let timer, asking, errors;

function changed(delayMs = SETTLE_MS) {
  clearTimeout(timer);
  asking?.abort();
  field("quote").value = ""; // It was for another job.
  quote.setAttribute("aria-busy", "true");
  timer = setTimeout(requote, delayMs);
  listFolded();
}

// What is set under More options is not kept out of sight.
function listFolded() {
  const set = [...form.querySelectorAll("#more [name]")].filter((it) => (it.type === "checkbox" ? it.checked : it.value));
  const said = (it) => it.labels[0].textContent + (it.matches("textarea, [type=checkbox]") ? "" : ` ${it.value}`);
  document.getElementById("more-set")?.replaceChildren(set.map(said).join(" · "));
}

async function requote() {
  const body = new URLSearchParams(new FormData(form));
  body.set("action", "preview");
  const request = (asking = new AbortController());
  try {
    const response = await fetch(location.href, { method: "POST", body, signal: request.signal });
    if (response.redirected) throw new Error("You are signed out. Sign in from another tab, and what you typed stays.");
    if (!response.ok) throw new Error(`The server answered ${response.status}.`);
    show(await response.json());
  } catch (error) {
    if (request.signal.aborted) return;
    showFailure(error instanceof TypeError ? "The server cannot be reached." : error.message);
  }
  quote.setAttribute("aria-busy", "false");
  timer = setTimeout(requoteIfSeen, REQUOTE_MS);
}

function requoteIfSeen() {
  if (document.hidden) timer = setTimeout(requoteIfSeen, 1000);
  else requote();
}

function show(preview) {
  const focused = quote.contains(document.activeElement) && document.activeElement.id;
  quote.innerHTML = preview.quote;
  const picked = quote.querySelector(":checked");
  if (focused) (document.getElementById(focused) ?? picked)?.focus({ preventScroll: true });
  field("quote").value = preview.id;
  if (picked) field("option").value = picked.value;
  const summary = document.getElementById("summary");
  if (summary.innerHTML !== preview.summary) summary.innerHTML = preview.summary; // A screen reader says each change.
  document.querySelector("#equivalent pre").textContent = preview.job_file;
  errors = preview.errors;
  showErrors();
}

function showFailure(cause) {
  const text = Object.assign(document.createElement("p"), { className: "card-body text-secondary m-0" });
  text.textContent = `There is no quote just now. ${cause} This page keeps trying.`;
  quote.replaceChildren(quote.querySelector(".card-header"), text);
  quote.querySelector(".card-header .figure-note")?.remove();
  document.getElementById("summary").textContent = "No quote just now";
  field("quote").value = "";
}

// Errors. A field is not scolded before the form is touched, or while it is being typed in.

let touched = false;
let typingIn = null;

function showErrors() {
  if (!touched || !errors) return;
  for (const input of form.querySelectorAll(".order-form :is(.form-control, .form-select, .form-check-input)")) {
    const id = `${input.id}_error`;
    const old = document.getElementById(id);
    if (input === typingIn && !old) continue;
    const messages = errors[input.name] ?? [];
    old?.remove();
    const hints = (input.getAttribute("aria-describedby") ?? "").split(" ").filter((each) => each && each !== id);
    input.setAttribute("aria-describedby", [...hints, ...(messages.length ? [id] : [])].join(" "));
    input.setAttribute("aria-invalid", messages.length > 0);
    if (!messages.length) continue;
    const note = Object.assign(document.createElement("div"), { id, className: "field-error lines" });
    note.textContent = messages.join("\n");
    (input.closest(".form-check") ?? input).after(note);
  }
}

function goTo(input) {
  const fold = input.closest("details");
  if (fold) fold.open = true;
  input.focus();
}

function edit(name, value) {
  const input = field(name);
  if (input.type === "checkbox") input.checked = Boolean(value);
  else {
    if (input.options && ![...input.options].some((option) => option.value === value)) input.add(new Option(value));
    input.value = value;
  }
  touched = true;
}

if (form) {
  form.addEventListener("input", ({ target }) => {
    if (target.type === "file" || target.closest("#save")) return;
    if (target.name === "pick") field("option").value = target.value;
    // These say outright what a picked option would overrule.
    if (["gpu_models", "mig", "preemptible", "job_file"].includes(target.name)) field("option").value = "";
    touched = true;
    typingIn = target.matches("[type=text], textarea") ? target : null;
    changed(typingIn ? SETTLE_MS : 0);
  });
  form.addEventListener("focusout", () => {
    typingIn = null;
    // Later, since a new message would move the button that is being pressed.
    setTimeout(() => quote.ariaBusy === "false" && showErrors(), SETTLE_MS);
  });
  quote.addEventListener("click", (event) => {
    const { edits, goTo: name } = event.target.closest("[data-edits], [data-go-to]")?.dataset ?? {};
    if (name) {
      event.preventDefault();
      goTo(field(name));
    } else if (edits) {
      for (const [name, value] of Object.entries(JSON.parse(edits))) edit(name, value);
      field("option").value = "";
      changed(0);
    }
  });
  document.getElementById("save").addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !event.target.matches("input")) return;
    event.preventDefault();
    form.querySelector("[value=save]").click();
  });
  takeFiles(form, () => changed(0));
  // Not at once: the browser may still put back what was typed before the reader went away.
  addEventListener("pageshow", () => changed(0));
}
