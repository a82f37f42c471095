// Draws an answer: the verdict and its figures, the chain, the charts, what to do, and the report's own sections.

import { drawBlock } from "./blocks.js";
import { barChart, plot } from "./charts.js";
import { byId, el, fill, notify, percent, prose } from "./dom.js";

const DOWNLOADS = { report: "Report", workload: "Workload file", launch: "Launch files", csv: "CSV", json: "JSON" };
const MOST_ALERTS = 3;

function tile(figure, before, actions) {
  const was = before?.tiles.find((each) => each.label === figure.label)?.value;
  const explain = () => actions.explain({ ...figure, title: `${figure.label}: ${figure.value}` });
  return el("button.tile", { title: "See what this rests on", "data-label": figure.label, onclick: explain },
    el("span", {}, figure.label, was && was !== figure.value && el("em", {}, `was ${was}`)),
    el("b", {}, figure.value),
    el("small", {}, figure.note));
}

export function drawHeadline({ verdict, feasible, tiles }, before, actions) {
  // On a phone the figures scroll away, so the style repeats one range under the verdict.
  const ranged = tiles.find((each) => each.stays_in_view && each.note);
  fill(byId("verdict"),
    el(`h1.${feasible ? "" : "infeasible"}`, { "data-range": ranged && `${ranged.label}: ${ranged.note}` }, verdict),
    tiles.length > 0 && el("div.tiles", {}, tiles.map((each) => tile(each, before, actions))));
}

// The links of `train` and `serve` follow their answer, which is then `sized`. Until then the old ones are dimmed.
export function drawChain(links, before, actions, sized) {
  if (!links.length) {
    const follows = ["train", "serve"].includes(byId("work").dataset.command);
    return fill(byId("chain"), follows && (byId("chain").firstChild ?? el("div.awaited"))).firstChild?.setAttribute("inert", "");
  }
  const limiting = (some) => some?.find((link) => link.state === "exceeded") ?? some?.find((link) => link.state);
  const [now, earlier] = [limiting(links), limiting(before?.chain)];
  const note = el("p.reading", {}, now?.note);
  const draw = (link) => {
    const title = link.name[0].toUpperCase() + link.name.slice(1);
    const flag = { limit: "limits it", exceeded: "exceeded" }[link.state] ?? (link.name === earlier?.name && "was the limit");
    const read = () => fill(note, link.note);
    const unread = () => fill(note, now?.note);
    const on = { onmouseenter: read, onfocus: read, onmouseleave: unread, onblur: unread, onclick: () => actions.explain({ ...link, title }) };
    return el("li", {}, el(`button.link.${link.state}`, { ...on, "data-link": link.name },
      el("b", {}, title),
      el("span.track", {}, el("i", { style: { width: percent(link.share) } })),
      el("small", {}, link.text),
      flag && el("em", {}, flag)));
  };
  const assumed = sized && el("small.assumed", {}, "The store, the loader and the room are assumed here, and add nothing to the figures above. ",
    sized.plan && el("button.plain", { onclick: () => actions.follow() }, "Plan it with them"));
  fill(byId("chain"), el("section", { "aria-label": "From storage to cooling" }, el("ol.chain", {}, links.map(draw)), note, assumed));
}

function appliedNote({ text, inputs }) {
  const input = ([label, was, now]) => el("li", {}, `${label} `, was && el("s", {}, was), was && " ", el("b", {}, now || "unset"));
  return el("div.applied", { tabindex: -1 },
    el("div", {}, el("b", {}, "Applied. "), prose(text), el("ul", {}, inputs.map(input))),
    el("button", { onclick: () => history.back() }, "Undo"));
}

function remedies(offered, apply) {
  const draw = ({ text, change }) =>
    el("li", {}, el("span", {}, prose(text)), change && el("button", { "aria-label": `Apply: ${text}`, onclick: () => apply(change, text) }, "Apply"));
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

export function drawAnswer(view, applied, actions) {
  const alert = (text) => {
    const change = view.remedies.find((each) => each.text === text)?.change;
    return el("li", {}, prose(text), " ", change && el("button.plain", { onclick: () => actions.apply(change, text) }, "Apply"));
  };
  const advice = view.remedies.length > 0 && remedies(view.remedies, actions.apply);
  fill(byId("answer"),
    applied && appliedNote(applied),
    view.alerts.length > 0 && el("ul.alerts", {}, view.alerts.slice(0, MOST_ALERTS).map(alert)),
    !view.feasible && advice,
    el("div.charts", { id: "charts" }, view.plots.map((each) => plot(each, actions)), view.bars.map((each) => barChart(each, actions))),
    view.feasible && advice,
    keep(view, actions),
    details(view));
  // What was chosen is gone, so the keyboard goes on from here.
  if (document.activeElement === document.body) byId("answer").querySelector(".applied")?.focus({ preventScroll: true });
}

export function addPlots(plots, actions) {
  const firstBars = byId("charts").querySelector(".of-bars");
  for (const each of plots) byId("charts").insertBefore(plot(each, actions), firstBars);
}

export function clearAnswer(...invitation) {
  fill(byId("verdict"));
  fill(byId("chain"));
  fill(byId("answer"), invitation);
}
