// The blocks of a report, with the proposal's own classes.

import { el, percent, prose } from "./dom.js";

function table({ columns, rows, numeric }) {
  const kind = (text, column) => (numeric[column] ? "rl-number" : text.length > 40 ? "rl-long" : text.length <= 16 ? "rl-word" : "");
  return el("div.rl-scroll", { tabindex: 0 }, el("table", {},
    el("thead", {}, el("tr", {}, columns.map((text, column) => el(`th.${kind(text, column)}`, { scope: "col" }, text)))),
    el("tbody", {}, rows.map((row) => el("tr", {}, row.map((text, column) => el(`td.${kind(text, column)}`, {}, text)))))));
}

const bar = ([label, share, caption]) => [
  el("span", {}, label),
  el("span.rl-track", {}, el("i", { style: { width: percent(Math.min(share, 1)) } })),
  el("span", {}, caption),
];

const DRAW = {
  Paragraph: ({ text }) => el("p", {}, prose(text)),
  Bullets: ({ items }) => el("ul", {}, items.map((item) => el("li", {}, prose(item)))),
  Facts: ({ pairs }) => el("dl.rl-facts", {}, pairs.map(([label, value]) => el("div", {}, el("dt", {}, label), el("dd", {}, prose(value))))),
  Table: table,
  Bars: ({ bars }) => el("div.rl-bars", {}, bars.map(bar)),
  Code: ({ text }) => el("pre", { tabindex: 0 }, el("code", {}, text)),
};

export const drawBlock = (block) => DRAW[block.kind](block);
