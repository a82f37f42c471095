// Charts are plain elements, so that they reflow, follow the theme, and take the keyboard.

import { el, percent } from "./dom.js";

const SVG = "http://www.w3.org/2000/svg";
const SIDES = ["after", "before", "above", "below", "above-after", "below-after", "above-before", "below-before"];

const place = ({ low, top, log }, value) => (log ? Math.log(value / low) / Math.log(top / low) : (value - low) / (top - low));

function frame(chart, actions, ...body) {
  const explain = () => actions.explain({ title: chart.title, about: chart.about });
  const link = el("button.plain", { onclick: explain, "aria-label": `What ${chart.title} rests on` }, "Assumptions");
  return el(`figure.chart.${chart.rows ? "of-bars" : "of-points"}`, {}, el("figcaption", {}, chart.title, link), body);
}

export function barChart(chart, actions) {
  function bar(row) {
    const said = `${row.label}: ${row.text}`;
    const explain = () => actions.explain({ title: `${chart.title}, ${said}`, about: row.about.length ? row.about : chart.about });
    const on = row.change ? { title: "Take this option", onclick: () => actions.apply(row.change, said) } : { title: "See what this rests on", onclick: explain };
    return el("button.bar", on,
      el("span", {}, row.label),
      el("span.track", {},
        el("i", { "data-tone": row.tone, style: { width: percent(row.share) } }),
        row.limit != null && el("b", { style: { left: percent(row.limit) } })),
      el("span.figure", {}, row.text));
  }
  return frame(chart, actions, el("div.bars", {}, chart.rows.map(bar)), chart.note && el("p.reading", {}, chart.note));
}

function line({ line: points, x, y }) {
  const svg = document.createElementNS(SVG, "svg");
  const path = svg.appendChild(document.createElementNS(SVG, "polyline"));
  svg.setAttribute("viewBox", "0 0 1 1");
  svg.setAttribute("preserveAspectRatio", "none");
  path.setAttribute("points", points.map((point) => `${place(x, point.x)},${1 - place(y, point.y)}`).join(" "));
  return svg;
}

// Each label takes the first side on which it covers nothing. One with no room is left out, and read on hover.
function placeLabels(area, sides) {
  const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  const inset = ({ left, right, top, bottom }, by) => ({ left: left + by, right: right - by, top: top + by, bottom: bottom - by });
  const ticks = [...area.querySelectorAll(".tick-x")];
  const crowded = ticks.slice(1).some((tick, index) => overlap(inset(tick.getBoundingClientRect(), -4), ticks[index].getBoundingClientRect()));
  for (const [index, tick] of ticks.entries()) tick.style.visibility = crowded && index % 2 ? "hidden" : "";
  const dots = [...area.querySelectorAll(".point")].sort((a, b) => (b.dataset.tone === "chosen") - (a.dataset.tone === "chosen"));
  const taken = [
    ...dots.map((dot) => inset(dot.getBoundingClientRect(), dot.dataset.tone === "chosen" ? 0 : 4)),
    ...[...area.querySelectorAll(".tick-x, .tick-y span, .rule-x span, .rule-y span")].map((each) => each.getBoundingClientRect()),
  ];
  const bounds = inset(area.getBoundingClientRect(), -24);
  for (const label of dots.flatMap((dot) => [...dot.children])) {
    const side = sides.find((name) => {
      label.className = name;
      const box = label.getBoundingClientRect();
      return box.left >= bounds.left && box.right <= bounds.right && !taken.some((other) => overlap(box, other));
    });
    label.className = side ?? "crowded";
    if (side) taken.push(label.getBoundingClientRect());
  }
}

export function plot(chart, actions) {
  const { x, y } = chart;
  const reading = el("p.reading", {}, chart.note);
  const left = (value) => ({ left: percent(place(x, value)) });
  const bottom = (value) => ({ bottom: percent(place(y, value)) });

  function handlers(point) {
    const read = () => (reading.textContent = point.text);
    const unread = () => (reading.textContent = chart.note);
    const onclick = () => (point.change ? actions.apply(point.change, point.text) : actions.explain({ title: chart.title, note: point.text, about: chart.about }));
    return { "aria-label": point.text, onmouseenter: read, onfocus: read, onmouseleave: unread, onblur: unread, onclick };
  }

  const dot = (point) =>
    el("button.point", { ...handlers(point), "data-tone": point.tone, style: { ...left(point.x), ...bottom(point.y) } }, point.label && el("span", {}, point.label));
  const area = el("div.area", {},
    y.ticks.map(([value, text]) => el("div.tick-y", { style: bottom(value) }, el("span", {}, text))),
    x.ticks.map(([value, text]) => el("span.tick-x", { style: left(value) }, text)),
    y.rules.map(([value, text]) => el("div.rule-y", { style: bottom(value) }, el("span", {}, text))),
    x.rules.map(([value, text]) => el("div.rule-x", { style: left(value) }, el("span", {}, text))),
    chart.line.length > 1 && line(chart),
    chart.points.map(dot));
  new ResizeObserver(() => placeLabels(area, chart.line.length ? ["above", "below", ...SIDES] : SIDES)).observe(area);
  const beyond = chart.beyond.length > 0 && el("details.beyond", {},
    el("summary", {}, `${chart.beyond.length} far dearer, off the chart`),
    chart.beyond.map((point) => el("button.plain", handlers(point), point.label)));
  return frame(chart, actions, el("p.axis", {}, y.title), area, el("p.axis.across", {}, x.title), reading, beyond);
}
