// Up to four scenarios, side by side. The browser keeps them, and its tabs share them.

import { addressOf } from "./address.js";
import { byId, el, fill, notify, openDialog } from "./dom.js";

const MOST = 4;
const STORE = "ridgeline-pins-1";

const read = () => JSON.parse(localStorage.getItem(STORE) ?? "[]");

function write(pins) {
  localStorage.setItem(STORE, JSON.stringify(pins));
  countPins();
}

export function countPins() {
  const count = read().length;
  fill(byId("compare"), el("span", {}, "Compare "), `${count} pinned`).hidden = !count;
}

export function pin(question, { verdict, tiles }, labelOf) {
  const others = read().filter((each) => addressOf(each.question) !== addressOf(question));
  if (others.length >= MOST) return notify("Four scenarios are pinned. Remove one under Compare.");
  const labels = Object.fromEntries(Object.keys(question.fields).map((key) => [key, labelOf(key)]));
  write([...others, { question, verdict, tiles, labels }]);
  notify(`Pinned as scenario ${others.length + 1}. Change an input and pin again to compare.`);
}

export function comparePins() {
  const pins = read();
  if (!pins.length) return byId("dialog").close();
  const unique = (names) => [...new Set(names)];
  const row = (title, cell) => el("tr", {}, el("th", { scope: "row" }, title), pins.map((each) => el("td", {}, cell(each))));
  const figure = (label) => row(label, ({ tiles }) => {
    const tile = tiles.find((each) => each.label === label);
    return tile ? [el("b", {}, tile.value), el("small", {}, tile.note)] : "-";
  });
  const differing = unique(pins.flatMap(({ question }) => Object.keys(question.fields)))
    .filter((key) => unique(pins.map(({ question }) => question.fields[key])).length > 1);
  const labelOf = (key) => pins.map(({ labels }) => labels?.[key]).find(Boolean) ?? key;
  const remove = (gone) => {
    write(pins.filter((each) => each !== gone));
    comparePins();
  };
  openDialog("Side by side", el("div.scroll", {}, el("table.pins", {},
    el("tr", {}, el("td"), pins.map((_, index) => el("th", { scope: "col" }, el("h3", {}, `Scenario ${index + 1}`)))),
    differing.map((key) => row(labelOf(key), ({ question }) => el("code", {}, question.fields[key] ?? "-"))),
    unique(pins.flatMap(({ tiles }) => tiles.map((tile) => tile.label))).map(figure),
    row("Verdict", ({ verdict }) => verdict),
    row("", (each) => [
      el("a", { href: addressOf(each.question), onclick: () => byId("dialog").close() }, "Open"),
      el("button.quiet", { onclick: () => remove(each) }, "Remove"),
    ]))));
}
