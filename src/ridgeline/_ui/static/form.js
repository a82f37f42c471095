// The form of a command: the few inputs that matter, then the rest on demand.

import { byId, el, fill, prose } from "./dom.js";
import { filePicker } from "./files.js";
import { searchable } from "./search.js";

// The input of a field, with its list of names and its button for a file. `onText` hears of each change.
export function control(field, forms, { id, text, unset = field.unset, onText, onFiles }) {
  const typed = () => onText(input.value);
  let input;
  if (field.switch || (field.choices.length && !field.many)) {
    const choices = field.switch ? [["true", "on"], ["false", "off"]] : field.choices.map((name) => [name, name]);
    if (text && !choices.some(([value]) => value === text)) choices.push([text, text]);
    const options = [["", unset || "default"], ...choices];
    input = el("select", { id, onchange: typed }, options.map(([value, label]) => el("option", { value }, label)));
  } else {
    const placeholder = field.only_file ? "drop a file" : unset;
    input = el("input", { id, placeholder, spellcheck: "false", autocapitalize: "off", oninput: typed });
  }
  input.value = text;
  const entries = field.list ? forms.lists[field.list] : field.many && field.choices.map((name) => [name, ""]);
  const picker = field.file && filePicker("", `Choose a file for ${field.label}`, field.many, onFiles);
  return [input, el("div.control", {}, input, picker, entries?.length > 0 && searchable(input, entries, typed))];
}

function row(field, text, forms, actions) {
  const { key } = field;
  const on = { onText: (typed) => actions.type(key, typed), onFiles: (files) => actions.drop(files, key) };
  const [input, box] = control(field, forms, { id: `field-${key}`, text, ...on });
  input.name = key;
  input.setAttribute("aria-describedby", `help-${key} error-${key}`);
  const help = [field.help, field.units && ` Such as ${field.units}.`, field.many && !field.file && !field.commas && " Put a semicolon between several."];
  return el(`div.field.${text.length > 18 ? "wide" : ""}`, { "data-key": key, "data-takes-file": field.file },
    el("label", { for: input.id }, field.label),
    box,
    el("p.error", { id: `error-${key}` }),
    el("p.help", { id: `help-${key}` }, help));
}

// A pasted link or a dropped workload may hold a key that no table has. It gets a field, so that it can be cleared.
const strayField = (key) => ({ key, label: key, table: "", group: "", help: "", unset: "", choices: [] });

export function fieldsOf(question, forms) {
  const keys = Object.keys(question.fields);
  const used = (job) => keys.some((key) => key.startsWith(`${job}.`) || (key === "config" && forms.jobs_with_configs.includes(job)));
  const others = forms.jobs.some(used) ? forms.jobs.filter((job) => !used(job)) : [];
  const unused = [...others, ...forms.jobs.filter(used).flatMap((job) => forms.foreign[job])];
  const known = forms.fields[question.command].filter((field) => !unused.includes(field.table) && !unused.includes(field.key));
  return [...known, ...keys.filter((key) => !known.some((field) => field.key === key)).map(strayField)];
}

function moreOptions(fields, draw) {
  const groups = [...Map.groupBy(fields, (field) => field.group)].map(([title, members]) =>
    el("section", {}, title && el("h3", {}, title), el("div.fields", {}, members.map(draw))));
  const filter = el("input", { type: "search", placeholder: "Find an option", "aria-label": "Find an option" });
  filter.oninput = () => {
    const sought = filter.value.toLowerCase().trim();
    for (const group of groups) {
      const rows = [...group.querySelectorAll(".field")];
      for (const each of rows) each.hidden = !`${each.dataset.key} ${each.textContent}`.toLowerCase().includes(sought);
      group.hidden = rows.every((each) => each.hidden);
    }
  };
  return el("details.more", {}, el("summary", {}, `${fields.length} more options`), filter, groups);
}

export function drawForm(question, forms, actions) {
  const first = forms.first[question.command];
  const configured = "config" in question.fields;
  const place = (field) => (configured && field.key === "config" ? -1 : first.includes(field.key) ? first.indexOf(field.key) : first.length);
  const leads = (field) => first.includes(field.key) || (field.key in question.fields && field.table !== "proposal");
  const draw = (field) => row(configured && field.unset ? { ...field, unset: "as in the config" } : field, question.fields[field.key] ?? "", forms, actions);
  const fields = fieldsOf(question, forms);
  const rest = fields.filter((field) => !leads(field));
  fill(byId("form"),
    el("div.fields", {}, fields.filter(leads).sort((a, b) => place(a) - place(b)).map(draw)),
    rest.length > 0 && moreOptions(rest, draw));
}

// Puts each problem beside its field, and gives the words for them all.
export function showProblems(problems) {
  const rows = [...byId("form").querySelectorAll(".field")];
  const rowOf = ({ option }) => rows.find((each) => `${option}.`.startsWith(`${each.dataset.key}.`));
  for (const each of rows) {
    const own = problems.filter((problem) => rowOf(problem) === each);
    fill(each.querySelector(".error"), prose(own.map((problem) => problem.cause).join(" ")));
    each.querySelector("input, select").setAttribute("aria-invalid", String(own.length > 0));
    if (own.length) {
      each.hidden = false;
      each.closest("section")?.removeAttribute("hidden");
      each.closest("details")?.setAttribute("open", "");
    }
  }
  return problems.map((problem) => {
    const name = rowOf(problem)?.querySelector("label").textContent ?? problem.option;
    return name ? `${name}: ${problem.cause}` : problem.cause;
  });
}
