// Makes an input a searchable list. It completes the last name of a comma list, and takes any other text too.

import { el, fill } from "./dom.js";

export function searchable(input, entries, onChoose) {
  const list = el("ul.matches", { role: "listbox", id: `${input.id}-matches`, hidden: true });
  let matches = [];
  let active = -1;

  function draw() {
    const option = ([name, note], index) =>
      el("li", {
        role: "option",
        id: `${list.id}-${index}`,
        "aria-selected": String(index === active),
        onmousedown: (event) => { event.preventDefault(); choose(name); },
      }, name, el("small", {}, note));
    fill(list, matches.map(option));
    list.hidden = !matches.length;
    input.setAttribute("aria-expanded", String(!list.hidden));
    input.setAttribute("aria-activedescendant", active < 0 ? "" : `${list.id}-${active}`);
    list.children[active]?.scrollIntoView({ block: "nearest" });
  }

  function show(found) {
    matches = found;
    active = -1;
    draw();
  }

  function search() {
    const words = input.value.split(",").at(-1).toLowerCase().trim().split(/\s+/);
    const found = entries.filter(([name]) => words.every((word) => name.toLowerCase().includes(word)));
    show(found.length === 1 && found[0][0] === words[0] ? [] : found);
  }

  function choose(name) {
    input.value = [...input.value.split(",").slice(0, -1).map((part) => part.trim()), name].join(", ");
    show([]);
    onChoose();
  }

  input.setAttribute("role", "combobox");
  input.setAttribute("aria-controls", list.id);
  input.setAttribute("aria-expanded", "false");
  input.addEventListener("input", search);
  input.addEventListener("click", () => show(entries));
  input.addEventListener("blur", () => show([]));
  input.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      event.preventDefault();
      if (!matches.length) matches = entries;
      active = (Math.max(active, step > 0 ? -1 : 0) + step + matches.length) % matches.length;
      draw();
    } else if (event.key === "Enter" && active >= 0) {
      event.preventDefault();
      choose(matches[active][0]);
    } else if (event.key === "Enter" || event.key === "Escape") show([]);
  });
  return list;
}
