// Charts are plain elements, so that they reflow, follow the theme, and take the keyboard.

import { el, percent } from "./dom.js";

const SVG = "http://www.w3.org/2000/svg";

const place = ({ low, top, log }, value) => (log ? Math.log(value / low) / Math.log(top / low) : (value - low) / (top - low));
const frame = (chart, ...body) => el("figure.chart", {}, el("figcaption", {}, chart.title), body);

export function barChart(chart, apply) {
  const bar = (row) =>
    el(`${row.change ? "button" : "div"}.bar`, { onclick: row.change && (() => apply(row.change, row.label)) },
      el("span", {}, row.label),
      el("span.track", {},
        el("i", { "data-tone": row.tone, style: { width: percent(row.share) } }),
        row.limit != null && el("b", { style: { left: percent(row.limit) } })),
      el("span.figure", {}, row.text));
  return frame(chart, el("div.bars", {}, chart.rows.map(bar)), chart.note && el("p.reading", {}, chart.note));
}

function line({ points, x, y }) {
  const svg = document.createElementNS(SVG, "svg");
  const path = svg.appendChild(document.createElementNS(SVG, "polyline"));
  svg.setAttribute("viewBox", "0 0 1 1");
  svg.setAttribute("preserveAspectRatio", "none");
  path.setAttribute("points", points.map((point) => `${place(x, point.x)},${1 - place(y, point.y)}`).join(" "));
  return svg;
}

export function plot(chart, apply) {
  const { x, y } = chart;
  const reading = el("p.reading", {}, chart.note);
  const left = (value) => ({ left: percent(place(x, value)) });
  const bottom = (value) => ({ bottom: percent(place(y, value)) });

  // A label is left out where it would lie on another. The reading below the chart still names the point.
  const labelled = [];
  for (const point of chart.points.toSorted((a, b) => (b.tone === "chosen") - (a.tone === "chosen"))) {
    const near = (other) =>
      Math.abs(place(x, other.x) - place(x, point.x)) < 0.012 * (other.label.length + point.label.length) &&
      Math.abs(place(y, other.y) - place(y, point.y)) < 0.1;
    if (point.label && !labelled.some(near)) labelled.push(point);
  }

  function label(point) {
    const side = point.label.length < 8 ? "above" : place(x, point.x) > 0.5 ? "before" : "after";
    return labelled.includes(point) && el(`span.${side}`, {}, point.label);
  }

  function dot(point) {
    const read = () => (reading.textContent = point.text);
    const unread = () => (reading.textContent = chart.note);
    return el("button.point", {
      "data-tone": point.tone, "aria-label": point.text, style: { ...left(point.x), ...bottom(point.y) },
      onmouseenter: read, onfocus: read, onmouseleave: unread, onblur: unread,
      onclick: point.change && (() => apply(point.change, point.text)),
    }, label(point));
  }

  const area = el("div.area", {},
    y.ticks.map(([value, text]) => el("div.tick-y", { style: bottom(value) }, el("span", {}, text))),
    x.ticks.map(([value, text]) => el("span.tick-x", { style: left(value) }, text)),
    y.rules.map(([value, text]) => el("div.rule-y", { style: bottom(value) }, el("span", {}, text))),
    x.rules.map(([value, text]) => el("div.rule-x", { style: left(value) }, el("span", {}, text))),
    chart.joined && line(chart),
    chart.points.map(dot));
  return frame(chart, el("p.axis", {}, y.title), area, el("p.axis.across", {}, x.title), reading);
}
