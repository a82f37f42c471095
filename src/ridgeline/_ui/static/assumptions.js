// What a figure rests on. An assumption that has a field can be edited in place.

import { el, openDialog, prose } from "./dom.js";
import { control } from "./form.js";

const TOPICS = {
  job: "The job and its hardware",
  network: "Network",
  storage: "Storage",
  data: "Data and loader",
  checkpoint: "Checkpoints and failures",
  other: "Hosts and repairs",
  site: "Power and cooling",
  cost: "Prices",
};

// `editorOf` gives a key's field and how to set it. `holdFiles` gives the text that stands for some files.
export function showAssumptions(assumptions, figure, editorOf, forms, holdFiles) {
  function editor({ what, value }, { field, set, asPlan }) {
    const done = (text) => {
      if (!text.trim()) return;
      box.closest("dialog").close();
      set(text, `${what}${value ? ` was ${value}.` : ""}`);
    };
    const on = { onText() {}, onFiles: async (files) => done(await holdFiles(files)) };
    const [input, box] = control(field, forms, { id: `assumed-${field.key}`, text: "", unset: value || field.unset, ...on });
    input.setAttribute("aria-label", field.label);
    const onsubmit = (event) => {
      event.preventDefault();
      done(input.value);
    };
    const title = asPlan && "Plans the same job with this value";
    return el("form", { onsubmit }, box, !field.only_file && el("button", { type: "submit", title }, asPlan ? "Plan" : "Set"));
  }

  function entry(premise) {
    const { what, value, source, key, unsourced, moves } = premise;
    const editing = key && editorOf(key);
    return el("li", { "data-key": key },
      el("div", {}, prose(what),
        (source || unsourced) && el("small", {}, unsourced && el("mark", {}, "assumed"), source),
        moves && el("small.moves", {}, moves)),
      editing ? editor(premise, editing) : value && el("b", {}, value));
  }

  const group = (topic) => {
    const own = assumptions.filter((each) => each.topic === topic);
    return own.length > 0 && [several && el("h3", {}, TOPICS[topic]), el("ul.premises", {}, own.map(entry))];
  };
  const held = Object.keys(TOPICS).filter((topic) => assumptions.some((each) => each.topic === topic));
  const several = held.length > 1;
  const near = (figure?.about ?? held).filter((topic) => held.includes(topic));
  const rest = held.filter((topic) => !near.includes(topic));
  openDialog(figure?.title ?? "Assumptions",
    figure?.note && el("p.lead", {}, figure.note),
    near.map(group),
    !near.length && el("p", {}, figure ? "Nothing is assumed for this figure." : "This answer lists no assumptions."),
    rest.length > 0 && el("details.more", {}, el("summary", {}, "The other assumptions"), rest.map(group)));
}
