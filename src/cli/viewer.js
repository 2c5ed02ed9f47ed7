// Hands the trace to the Perfetto UI in the page's frame.

const frame = /** @type {HTMLIFrameElement} */ (document.querySelector("iframe"));
const notice = /** @type {HTMLElement} */ (document.querySelector("p"));
const perfetto = /** @type {Window} */ (frame.contentWindow);
const origin = new URL(frame.src).origin;

/** @returns {Promise<void>} Settles once Perfetto answers, which it does when it is ready. */
function ready() {
  return new Promise((resolve) => {
    const ping = setInterval(() => perfetto.postMessage("PING", "*"), 100);
    addEventListener("message", (event) => {
      if (event.origin !== origin || event.data !== "PONG") return;
      clearInterval(ping);
      resolve();
    });
  });
}

try {
  const [buffer] = await Promise.all([fetch("trace").then((reply) => reply.arrayBuffer()), ready()]);
  const { title, fileName } = frame.dataset;
  perfetto.postMessage({ perfetto: { buffer, title, fileName } }, origin, [buffer]);
  notice.remove();
} catch (error) {
  notice.textContent = `The trace could not be fetched; is tracebraid still running? ${error}`;
}
