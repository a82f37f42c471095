// What a figure rests on. An assumption that has a key can be edited in place.

import { el, openDialog } from "./dom.js";

export function showAssumptions(view, tile, editable, apply) {
  function entry({ what, value, source, key }) {
    const input = el("input", { placeholder: value, "aria-label": what });
    const edit = (event) => {
      event.preventDefault();
      if (!input.value.trim()) return;
      input.closest("dialog").close();
      apply({ [key]: input.value }, `${what}: ${input.value}`);
    };
    return el("li", {},
      el("div", {}, what, source && el("small", {}, key && `${key} · `, source)),
      editable.has(key) ? el("form", { onsubmit: edit }, input, el("button", { type: "submit" }, "Set")) : el("b", {}, value));
  }

  const list = (entries) => el("ul.premises", {}, entries.map(entry));
  const near = view.assumptions.filter(({ key }) => tile?.keys.some((start) => key?.startsWith(start)));
  const rest = view.assumptions.filter((each) => !near.includes(each));
  openDialog(tile ? `Behind ${tile.label}: ${tile.value}` : "Assumptions",
    list(near),
    near.length > 0 && rest.length > 0 && el("h3", {}, "The other assumptions"),
    list(rest),
    !view.assumptions.length && el("p", {}, "This answer lists no assumptions."));
}
