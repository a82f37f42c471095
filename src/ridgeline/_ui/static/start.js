// The first screen: plain questions, and the bundled examples.

import { addressOf } from "./address.js";
import { byId, el, fill } from "./dom.js";
import { filePicker } from "./files.js";

export function dropZone(text, limit, onPick) {
  return el("div.drop", {}, el("p", {}, text, el("small", {}, `Up to ${limit.text}. It stays on this machine, and the server keeps no copy.`)),
    filePicker("Choose files", "Choose files", true, onPick));
}

export function drawStart(forms, onPick) {
  const card = (start) => el("li", {}, el("a", { href: addressOf(start) }, el("b", {}, start.title), el("span", {}, start.about)));
  fill(byId("start"),
    el("h1", {}, "What do you want to know?"),
    el("p.lead", {}, "Each question opens with an answer. Change an input, and watch the bottleneck move."),
    el("ul.cards", {}, forms.questions.map(card)),
    dropZone("Or drop a config, workload, price list, request log, trace or sacct file.", forms.upload, onPick),
    el("h2", {}, "Examples"),
    el("ul.examples", {}, forms.examples.map(card)),
    el("footer", {}, `Ridgeline ${forms.version} · `, el("a", { href: "/openapi.json" }, "The API")));
}
