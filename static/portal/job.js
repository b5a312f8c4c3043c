// Keeps a running job's time going between the page's refreshes.

const UNITS = [["d", 86_400], ["h", 3600], ["m", 60], ["s", 1]];
let refreshedAt = performance.now();

function inWords(seconds) {
  const place = UNITS.findIndex(([, step]) => seconds >= step || step === 1);
  const [[unit, step], [nextUnit, nextStep] = []] = UNITS.slice(place);
  const rest = Math.floor((seconds % step) / nextStep);
  return `${Math.floor(seconds / step)}${unit}${rest ? ` ${rest}${nextUnit}` : ""}`;
}

document.addEventListener("live:refreshed", () => (refreshedAt = performance.now()));
setInterval(() => {
  const clock = document.querySelector("body:not(.is-stale) [data-running-s]");
  if (clock) clock.textContent = inWords(Number(clock.dataset.runningS) + (performance.now() - refreshedAt) / 1000);
}, 1000);
