// Draws an answer: the verdict and its figures, the chain, the charts, what to do, and the report's own sections.

import { drawBlock } from "./blocks.js";
import { barChart, plot } from "./charts.js";
import { byId, el, fill, notify, percent } from "./dom.js";

const DOWNLOADS = { report: "Report", workload: "Workload file", launch: "Launch files", csv: "CSV", json: "JSON" };
const MOST_ALERTS = 3;

function tiles(view, before, actions) {
  return el("div.tiles", {}, view.tiles.map((tile) => {
    const was = before?.tiles.find((each) => each.label === tile.label)?.value;
    return el("button.tile", { title: "See what this rests on", "data-label": tile.label, onclick: () => actions.explain(tile) },
      el("span", {}, tile.label, was && was !== tile.value && el("em", {}, `was ${was}`)),
      el("b", {}, tile.value),
      el("small", {}, tile.note));
  }));
}

function chain(links) {
  const note = el("p.reading", {}, links.find((link) => link.state)?.note);
  const draw = (link) => {
    const read = () => fill(note, link.note);
    return el("li", {}, el(`button.link.${link.state}`, { onmouseenter: read, onfocus: read },
      el("b", {}, link.name),
      el("span.track", {}, el("i", { style: { width: percent(link.load ?? 0) } })),
      el("small", {}, { limit: "limits it", exceeded: "exceeded" }[link.state] ?? link.text)));
  };
  return el("section", { "aria-label": "From storage to cooling" }, el("ol.chain", {}, links.map(draw)), note);
}

function remedies(offered, apply) {
  const draw = ({ text, change }) =>
    el("li", {}, el("span", {}, text), change && el("button", { "aria-label": `Apply: ${text}`, onclick: () => apply(change, text) }, "Apply"));
  return el("section", {}, el("h2", {}, "What to do"), el("ul.remedies", {}, offered.map(draw)));
}

function keep(view, actions) {
  const copy = () => navigator.clipboard.writeText(view.command).then(
    () => notify("The command is copied."),
    () => notify("The browser would not copy. Select the command instead."));
  const name = (kind) => (kind === "report" && view.chain.length ? "Proposal" : DOWNLOADS[kind]);
  return el("section", {}, el("h2", {}, "Keep it"),
    el("div.command", {}, el("code", {}, view.command), el("button", { onclick: copy }, "Copy")),
    el("div.actions", {}, view.downloads.map((kind) => el("button.download", { onclick: () => actions.download(kind) }, name(kind)))));
}

const bullets = (items) => drawBlock({ kind: "Bullets", items });

function details(view) {
  const opened = new Set([...byId("answer").querySelectorAll("details[open] > summary")].map((each) => each.textContent));
  const few = !view.bars.length;
  const fold = (title, body, open) => el("details", { open: open || opened.has(title) }, el("summary", {}, title), body);
  const warnings = [...view.alerts.slice(MOST_ALERTS), ...view.warnings];
  return el("section.ridgeline", {}, el("h2", {}, "The evidence"),
    view.sections.map(({ title, blocks }, index) => fold(title || "In short", blocks.map(drawBlock), few || index === 0)),
    warnings.length > 0 && fold(`Warnings (${warnings.length})`, bullets(warnings), true));
}

export function drawAnswer(view, before, applied, actions) {
  fill(byId("verdict"), el(`h1.${view.feasible ? "" : "infeasible"}`, {}, view.verdict), view.tiles.length > 0 && tiles(view, before, actions));
  fill(byId("answer"),
    applied && el("p.applied", {}, el("span", {}, el("b", {}, "Applied. "), applied), el("button", { onclick: () => history.back() }, "Undo")),
    view.chain.length > 0 && chain(view.chain),
    view.alerts.length > 0 && el("aside.alerts", {}, bullets(view.alerts.slice(0, MOST_ALERTS))),
    el("div.actions", {},
      el("button", { onclick: actions.pin }, "Pin to compare"),
      el("button", { onclick: () => actions.explain(null) }, "Assumptions"),
      view.plan && el("button", { onclick: () => actions.follow(view.plan) }, "Follow it from storage to cooling")),
    el("div.charts", { id: "charts" }, view.plots.map((each) => plot(each, actions.apply)), view.bars.map((each) => barChart(each, actions.apply))),
    view.remedies.length > 0 && remedies(view.remedies, actions.apply),
    keep(view, actions),
    details(view));
}

export const addPlots = (plots, actions) => byId("charts").append(...plots.map((each) => plot(each, actions.apply)));

export function clearAnswer(...invitation) {
  fill(byId("verdict"));
  fill(byId("answer"), invitation);
}
