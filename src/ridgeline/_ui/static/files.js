// Dropped files stay in this tab, and travel with each question that names one as @NAME.

import { el, notify, openDialog } from "./dom.js";

const held = new Map();

function base64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(file.size ? reader.result.slice(reader.result.indexOf("base64,") + 7) : "");
    reader.onerror = () => reject(new Error(`${file.name} cannot be read. For a folder, drop the files in it.`));
    reader.readAsDataURL(file);
  });
}

// Gives the names under which they are held, or none if they are refused.
export async function hold(files, limit) {
  if (files.reduce((sum, file) => sum + file.size, 0) > limit.bytes) {
    notify(`The page takes ${limit.text} of files. Use the command line for more.`);
    return [];
  }
  const names = files.map((file) => file.name.replace(/[;,]/g, "_").replace(/^[.~-]/, "_"));
  if (new Set(names).size < names.length) {
    notify("Two of these files have the same name. Rename one.");
    return [];
  }
  try {
    for (const [index, file] of files.entries()) held.set(names[index], await base64(file));
  } catch (error) {
    notify(error.message);
    return [];
  }
  return names;
}

export const upload = (name) => ({ name, base64: held.get(name) });

export function namedFiles(fields) {
  const parts = Object.values(fields).flatMap((text) => text.split(";").map((part) => part.trim()));
  return parts.filter((part) => part.startsWith("@")).map((part) => part.slice(1));
}

export const missingFiles = (text = "") => namedFiles([text]).filter((name) => !held.has(name));

export function filesOf(fields) {
  return Object.fromEntries(namedFiles(fields).filter((name) => held.has(name)).map((name) => [name, held.get(name)]));
}

export function askUse(names, { here, anew }) {
  const choice = (act, ...label) => el("button", { onclick: (event) => { event.target.closest("dialog").close(); act(); } }, label);
  openDialog(names.length > 1 ? `What are these ${names.length} files?` : `What is ${names[0]}?`,
    here.length > 0 && [
      el("h3", {}, "Use it in this question, as"),
      el("div.actions", {}, here.map(([label, act]) => choice(act, label))),
      el("h3", {}, "Or start from it"),
    ],
    el("div.uses", {}, anew.map(([kind, purpose, act]) => choice(act, el("b", {}, kind), " ", el("span", {}, purpose)))));
}

export function acceptDrops(onDrop) {
  const mark = (over) => document.body.classList.toggle("dropping", over);
  addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    mark(true);
  });
  addEventListener("dragleave", () => mark(false));
  addEventListener("drop", (event) => {
    mark(false);
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    onDrop([...event.dataTransfer.files], event.target.closest?.("[data-takes-file]")?.dataset.key);
  });
}

export function filePicker(label, name, many, onPick) {
  const input = el("input", { type: "file", multiple: many, hidden: true });
  input.onchange = () => {
    onPick([...input.files]);
    input.value = "";
  };
  return [el("button.pick", { "aria-label": name, onclick: () => input.click() }, label), input];
}
