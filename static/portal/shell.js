import { Terminal } from "../vendor/xterm/xterm.js";
import { FitAddon } from "../vendor/xterm/addon-fit.js";

const INPUT = 0, CONTROL = 3, CHUNK_BYTES = 65536;
const box = document.getElementById("terminal");
const state = document.getElementById("shell-state");
const place = document.getElementById("shell-place");
const again = document.getElementById("shell-again");
const encoder = new TextEncoder();

const terminal = new Terminal({
  fontFamily: "ui-monospace, SFMono-Regular, Menlo, Consolas, 'DejaVu Sans Mono', monospace",
  fontSize: 14,
  lineHeight: 1.2,
  scrollback: 10000,
  theme: { background: "#11151c" },
});
const fit = new FitAddon();
terminal.loadAddon(fit);
terminal.open(box);
fit.fit();
new ResizeObserver(() => fit.fit()).observe(box);
terminal.attachCustomKeyEventHandler((event) => !(event.key === "Tab" && event.shiftKey));

let socket;
const size = () => ({ rows: terminal.rows, columns: terminal.cols });

function send(channel, bytes) {
  for (let at = 0; at < bytes.length && socket.readyState === WebSocket.OPEN; at += CHUNK_BYTES) {
    socket.send(new Uint8Array([channel, ...bytes.subarray(at, at + CHUNK_BYTES)]));
  }
}

const tell = (message) => send(CONTROL, encoder.encode(JSON.stringify(message)));

function connect() {
  if (socket) {
    socket.onclose = socket.onmessage = null;
    socket.close();
    terminal.reset();
  }
  let farewell = "The connection was lost.";
  const { rank = 0, task = "" } = place.selectedOptions[0]?.dataset ?? {};
  again.hidden = true;
  state.textContent = "Connecting.";
  socket = new WebSocket(location.origin.replace("http", "ws") + box.dataset.socket);
  socket.binaryType = "arraybuffer";
  socket.onopen = () => tell({ terminal: size(), rank: Number(rank), task: task === "" ? null : Number(task) });
  socket.onmessage = ({ data }) => {
    const bytes = new Uint8Array(data);
    if (bytes[0] !== CONTROL) return terminal.write(bytes.subarray(1));
    const notice = JSON.parse(new TextDecoder().decode(bytes.subarray(1)));
    if (notice.opened) {
      state.textContent = "You are in the running job, as its own user. The project's audit trail shows that you entered.";
      terminal.focus();
    }
    if (notice.error) farewell = notice.error;
    if ("exit_code" in notice) farewell = `The shell ended with code ${notice.exit_code}.`;
  };
  socket.onclose = () => {
    state.textContent = farewell;
    again.hidden = false;
  };
}

terminal.onData((text) => send(INPUT, encoder.encode(text)));
terminal.onBinary((text) => send(INPUT, Uint8Array.from(text, (character) => character.charCodeAt(0))));
terminal.onResize(() => tell(size()));
place.addEventListener("change", connect);
again.addEventListener("click", connect);
connect();
