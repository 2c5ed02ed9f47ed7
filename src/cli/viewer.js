// Hands the trace to the Perfetto UI: in the page's frame, or in a tab of its own.
//
// Perfetto cannot start in a frame that is refused storage, as in a private window. A page cannot see
// into the frame, nor open a tab without a click, so after a short silence it asks for that click.

const PATIENCE_MS = 4000;

const frame = /** @type {HTMLIFrameElement} */ (document.querySelector("iframe"));
const notice = /** @type {HTMLElement} */ (document.querySelector("output"));
const button = /** @type {HTMLElement} */ (document.querySelector("button"));
const origin = new URL(frame.src).origin;

/**
 * @param {Window} perfetto
 * @returns {Promise<void>} Settles once Perfetto answers, which it does when it is ready.
 */
function ready(perfetto) {
  return new Promise((resolve) => {
    const ping = setInterval(() => perfetto.postMessage("PING", "*"), 100);
    addEventListener("message", (event) => {
      if (event.source !== perfetto || event.origin !== origin || event.data !== "PONG") return;
      clearInterval(ping);
      resolve();
    });
  });
}

/**
 * @param {Window} perfetto
 * @param {string} outcome What the page says once the trace is there.
 */
async function handOver(perfetto, outcome) {
  try {
    const buffer = await (await fetch("trace")).arrayBuffer();
    const { title, fileName } = frame.dataset;
    perfetto.postMessage({ perfetto: { buffer, title, fileName } }, origin, [buffer]);
    notice.textContent = outcome;
  } catch (error) {
    notice.textContent = `The trace could not be fetched; is tracebraid still running? ${error}`;
  }
}

button.addEventListener("click", async () => {
  const tab = open(frame.src);
  if (tab === null) {
    notice.textContent = "The browser did not open the tab. Allow this page to open one.";
    return;
  }
  await ready(tab);
  await handOver(tab, "The trace is open in the other tab.");
});

const stall = setTimeout(() => {
  document.body.classList.add("stalled");
  notice.textContent =
    "Perfetto has not started in this page. In a private window, or with third-party storage blocked, " +
    `it needs a tab of its own. If that fails too, the browser cannot reach ${origin}.`;
  button.focus();
}, PATIENCE_MS);

const framed = /** @type {Window} */ (frame.contentWindow);
await ready(framed);
clearTimeout(stall);
document.body.classList.remove("stalled");
await handOver(framed, "");
