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
  fill(byId("compare"), `Compare ${count} pinned`).hidden = !count;
}

export function pin(question, { verdict, tiles }) {
  const others = read().filter((each) => addressOf(each.question) !== addressOf(question));
  if (others.length >= MOST) return notify("Four scenarios are pinned. Remove one under Compare.");
  write([...others, { question, verdict, tiles }]);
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
  const remove = (gone) => {
    write(pins.filter((each) => each !== gone));
    comparePins();
  };
  openDialog("Side by side", el("div.scroll", {}, el("table.pins", {},
    row("Verdict", ({ verdict }) => verdict),
    unique(pins.flatMap(({ tiles }) => tiles.map((tile) => tile.label))).map(figure),
    differing.map((key) => row(el("code", {}, key), ({ question }) => question.fields[key] ?? "-")),
    row("", (each) => [
      el("a", { href: addressOf(each.question), onclick: () => byId("dialog").close() }, "Open"),
      el("button.quiet", { onclick: () => remove(each) }, "Remove"),
    ]))));
}
