// The order form's buttons that add the chosen project's volumes and data sets to the job, and take them out again.

const buttons = [...document.querySelectorAll("#volume-offers button")];
const { form } = buttons[0];
const { project, volumes } = form.elements;
const lines = () => volumes.value.split("\n").filter((line) => line.trim());
const mounts = (line, name) => line.split(":")[0].trim() === name;

function show() {
  for (const button of buttons) {
    const pressed = lines().some((line) => mounts(line, button.value));
    button.hidden = !button.dataset.offeredTo.split(" ").includes(project.value);
    button.ariaPressed = String(pressed);
    button.classList.toggle("btn-primary", pressed);
  }
}

for (const button of buttons) {
  button.addEventListener("click", () => {
    const others = lines().filter((line) => !mounts(line, button.value));
    const added = others.length === lines().length ? [`${button.value}:/data/${button.value}`] : [];
    volumes.value = [...others, ...added].join("\n");
    volumes.dispatchEvent(new Event("input", { bubbles: true }));
  });
}
form.addEventListener("input", show);
addEventListener("pageshow", show);
show();
