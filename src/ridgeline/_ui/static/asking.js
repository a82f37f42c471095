// One question at a time. A newer one cancels the older, and only the answer to the newest is ever current.

import { byId, el, fill, prose } from "./dom.js";
import { showProblems } from "./form.js";
import { Refusal, events } from "./server.js";

let running = null;

// Whatever answers an older question is dimmed and out of reach. While "settling", the verdict alone is new.
function setState(state, ...status) {
  const stale = !["current", "drawing", "waiting"].includes(state);
  byId("work").dataset.state = state;
  byId("answer").inert = byId("chain").inert = byId("verdict").inert = stale;
  byId("assumptions").disabled = byId("pin").disabled = stale || state === "waiting";
  fill(byId("status"), status);
}

function showProgress(state, again) {
  const cancel = () => {
    running.abort();
    if (state === "drawing") setState("current");
    else setState("cancelled", el("span", {}, "Cancelled. Anything below answers an earlier question."), el("button", { onclick: again }, "Ask again"));
  };
  setState(state, el("progress", { "aria-label": "Progress" }), el("span", {}, "Working"), el("button", { onclick: cancel }, "Cancel"));
}

function advance({ label, done, total }) {
  const bar = byId("status").querySelector("progress");
  fill(bar.nextSibling, total ? `${label}: ${done} of ${total}` : label);
  if (total) bar.value = done / total;
  else bar.removeAttribute("value");
}

export function stop(state = "working") {
  running?.abort();
  setState(state);
  if (state === "waiting") showProblems([]);
}

export async function ask(question, { on, again }) {
  running?.abort();
  const { signal } = (running = new AbortController());
  showProgress("working", again);
  try {
    for await (const event of events(question, signal)) {
      if (event.problems) throw new Refusal(event.problems);
      if (event.progress) advance(event.progress);
      if (event.headline || event.view) {
        showProblems([]);
        showProgress(event.view ? "drawing" : "settling", again);
      }
      for (const [part, content] of Object.entries(event)) on[part]?.(content);
    }
    if (byId("work").dataset.state !== "drawing") throw new TypeError("The answer was cut off.");
    setState("current");
    on.end();
  } catch (error) {
    if (signal.aborted) return;
    if (byId("work").dataset.state === "drawing") {
      on.end();
      return setState("current", el("span", {}, `Some charts are missing: ${error.message}`));
    }
    if (error instanceof Refusal) return setState("refused", el("div", {}, showProblems(error.problems).map((text) => el("p", {}, prose(text)))));
    setState("refused", el("span", {}, `No answer came: ${error.message}`), el("button", { onclick: again }, "Ask again"));
  }
}
