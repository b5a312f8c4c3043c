// What every page does. Markup asks for it with data attributes, so that no page needs a script of its own.

const on = (type, selector, handle) =>
  document.addEventListener(type, (event) => {
    const element = event.target.closest?.(selector);
    if (element) handle(element, event);
  });

on("click", "[data-menu]", (button) => {
  button.setAttribute("aria-expanded", button.closest(".sidebar").classList.toggle("is-open"));
});

on("click", "[data-copy]", async (button) => {
  const source = button.closest(".snippet").querySelector("pre");
  try {
    await navigator.clipboard.writeText(source.textContent);
    button.classList.add("is-done");
    setTimeout(() => button.classList.remove("is-done"), 1500);
  } catch {
    getSelection().selectAllChildren(source); // Plain HTTP has no clipboard, so leave the text ready for Ctrl-C.
  }
});

on("click", "[data-tab]", (chosen, event) => {
  event.preventDefault();
  for (const tab of chosen.closest("nav").querySelectorAll("[data-tab]")) {
    tab.classList.toggle("active", tab === chosen);
    tab.setAttribute("aria-current", tab === chosen);
    document.getElementById(tab.dataset.tab).hidden = tab !== chosen;
  }
});

// A list of queues offers those that the chosen project may use.
function offerFor(project) {
  for (const option of project.form.querySelectorAll("option[data-projects]")) {
    option.hidden = option.disabled = !option.dataset.projects.split(" ").includes(project.value);
    if (option.disabled) option.selected = false;
  }
}

on("change", "select[name=project]", offerFor);
addEventListener("pageshow", () => document.querySelectorAll("select[name=project]").forEach(offerFor));

// Confirming, and sending a form once.

const RESEND_AFTER_MS = 3000;
const sentAt = new WeakMap();
const confirmed = new WeakSet();

on("submit", "form[method=post]", (form, event) => {
  if (form.dataset.confirm && !confirmed.delete(form)) {
    event.preventDefault();
    askFirst(form);
  } else if (event.timeStamp - sentAt.get(form) < RESEND_AFTER_MS) {
    event.preventDefault();
  } else {
    sentAt.set(form, event.timeStamp);
  }
});

function askFirst(form) {
  const dialog = document.getElementById("confirm");
  dialog.querySelector("p").textContent = form.dataset.confirm;
  dialog.querySelector("[value=yes]").textContent = form.dataset.confirmLabel;
  dialog.returnValue = "";
  dialog.onclose = () => {
    if (dialog.returnValue !== "yes" || !form.isConnected) return;
    confirmed.add(form);
    form.requestSubmit();
  };
  dialog.showModal();
}

// Coming back to a form and sending it again is meant as a new submission.
addEventListener("pageshow", (event) => {
  if (!event.persisted) return;
  for (const input of document.querySelectorAll("input[name=nonce]")) {
    input.value = crypto.getRandomValues(new Uint32Array(4)).join("-");
  }
});

// Reloading the page that shows a new token must not make another.
const shownOnce = document.querySelector("[data-shown-once]");
if (shownOnce) history.replaceState(null, "", shownOnce.dataset.shownOnce || location.href);

document.querySelector("[aria-invalid=true]")?.focus();

// The current tab may lie beyond a phone's edge, and the current page below a short window's menu.
const keepInSight = new ResizeObserver((resized) => {
  for (const { target: list } of resized) {
    list.scrollTo(0, 0);
    const current = list.querySelector(".active, .menu-item[aria-current]")?.getBoundingClientRect();
    const frame = list.getBoundingClientRect();
    if (current?.right > frame.right) list.scrollLeft += current.right - frame.right + frame.width / 4;
    if (current?.bottom > frame.bottom) list.scrollTop += current.bottom - frame.bottom + current.height;
  }
});
for (const list of document.querySelectorAll(".nav-underlined, .menu-groups")) keepInSight.observe(list);

// The account's menu closes like any other.
document.addEventListener("click", ({ target }) => {
  const menu = document.querySelector(".account[open]");
  if (menu && !menu.contains(target)) menu.open = false;
});
on("keydown", ".account[open]", (menu, { key }) => {
  if (key !== "Escape") return;
  menu.open = false;
  menu.querySelector("summary").focus();
});
