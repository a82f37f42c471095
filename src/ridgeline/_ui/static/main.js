// Joins the address, the form and the answer.

import { addressOf, readAddress } from "./address.js";
import { addPlots, clearAnswer, drawAnswer } from "./answer.js";
import { ask, stop } from "./asking.js";
import { showAssumptions } from "./assumptions.js";
import { byId, el, fill, notify } from "./dom.js";
import { acceptDrops, askUse, filesOf, hold, namedFiles, upload } from "./files.js";
import { drawForm, fieldsOf } from "./form.js";
import { comparePins, countPins, pin } from "./pins.js";
import { post, watchServer } from "./server.js";
import { drawStart, dropZone } from "./start.js";

const TYPING_PAUSE_MS = 250;
const THEME = "ridgeline-theme";

const forms = await (await fetch("/page/forms")).json();
let question = { command: "", fields: {} };
let view = null;
let typing = { key: null, timer: 0 };

const withFiles = () => ({ ...question, files: filesOf(question.fields) });
const changed = (change) => ({ ...question, fields: { ...question.fields, ...change } });
const asFiles = (names) => names.map((name) => `@${name}`).join("; ");

function answer(applied) {
  if (question.command === "diagnose" && !question.fields.paths) {
    view = null;
    stop("waiting");
    const wanted = "Drop a profiler trace, a job's log, a GPU monitor's output or a server's metrics.";
    return clearAnswer(el("h1", {}, "Why is my job slow?"), dropZone(wanted, forms.upload, (files) => actions.drop(files, "paths")));
  }
  const onView = (next) => {
    drawAnswer(next, view, applied, actions);
    view = next;
  };
  ask(withFiles(), { onView, onPlots: (plots) => addPlots(plots, actions), again: () => answer() });
}

function show(applied) {
  clearTimeout(typing.timer);
  typing.key = null;
  const before = question.command;
  question = readAddress();
  const known = Object.hasOwn(forms.fields, question.command);
  byId("start").hidden = known;
  byId("work").hidden = !known;
  if (question.command !== before) {
    view = null;
    clearAnswer();
    scrollTo(0, 0);
  }
  const start = forms.questions.find((each) => each.command === question.command);
  const title = known ? question.fields["proposal.title"] ?? (question.command === "plan" ? "A plan" : start?.title) : "";
  fill(byId("title"), title);
  document.title = title ? `${title} · Ridgeline` : "Ridgeline";
  if (!known) return stop();
  drawForm(question, forms, actions);
  answer(applied);
}

function go(next, applied) {
  if (addressOf(next) !== location.hash) history.pushState(null, "", addressOf(next));
  show(applied);
  if (applied) scrollTo(0, 0);
}

async function openWorkload(name) {
  try {
    go({ command: "plan", ...(await (await post("workload", upload(name))).json()) });
  } catch (error) {
    notify(error.message);
  }
}

function usesOf(names) {
  const start = (command, fields) => () => go({ command, fields });
  const like = (command) => forms.questions.find((each) => each.command === command).fields;
  const files = asFiles(names);
  const here = byId("work").hidden ? [] : fieldsOf(question, forms).filter((field) => field.file && (field.many || names.length === 1));
  const ofOne = [
    ["A workload: plan it", () => openWorkload(names[0])],
    ["A model's config.json: does it fit?", start("memory", { ...like("memory"), model: files })],
    ["A request log: size a fleet for it", start("serve", { model: like("serve").model, on: like("serve").on, requests: files })],
    ["A price list: plan a purchase with it", start("plan", { ...like("plan"), "cost.prices": files })],
    ["A verl or NeMo-RL config: plan it", start("plan", { config: files })],
  ];
  return [
    ...here.map((field) => [`${field.label}, for this question`, () => go(changed({ [field.key]: files }))]),
    ...(names.length === 1 ? ofOne : []),
    ["A training config: will it run?", start("train", { config: files, on: like("train").on })],
    ["A server's config or manifest: what does it carry?", start("serve", { config: files, on: like("serve").on, rate: like("serve").rate })],
    ["A trace or a log: why is it slow?", start("diagnose", { paths: files })],
    ["Accounting from sacct: buy or schedule?", start("cluster", { files })],
  ];
}

const actions = {
  // Keystrokes in one field make one step of the history.
  type(key, text) {
    clearTimeout(typing.timer);
    question = changed({ [key]: text });
    if (!text.trim()) delete question.fields[key];
    history[typing.key === key ? "replaceState" : "pushState"](null, "", addressOf(question));
    stop();
    typing = { key, timer: setTimeout(answer, TYPING_PAUSE_MS) };
  },
  apply: (change, text) => go(changed(change), text),
  follow: (fields) => go({ command: "plan", fields }),
  pin: () => pin(question, view),
  explain: (tile) => showAssumptions(view, tile, new Set(fieldsOf(question, forms).map((field) => field.key)), actions.apply),

  async drop(files, key) {
    const names = await hold(files, forms.upload);
    if (!names.length) return;
    if (key) go(changed({ [key]: asFiles(names) }));
    else if (names.every((name) => namedFiles(question.fields).includes(name))) show();
    else askUse(names, usesOf(names));
  },

  async download(kind) {
    notify("Preparing the file.");
    try {
      const reply = await post(`download/${kind}`, withFiles());
      const name = reply.headers.get("Content-Disposition").split('"')[1];
      const link = el("a", { href: URL.createObjectURL(await reply.blob()), download: name });
      link.click();
      URL.revokeObjectURL(link.href);
      notify(`Downloaded ${name}.`);
    } catch (error) {
      notify(error.message);
    }
  },
};

function setTheme(theme) {
  document.documentElement.style.colorScheme = theme ?? "";
  if (theme) localStorage.setItem(THEME, theme);
}

byId("theme").onclick = () => {
  const dark = (localStorage.getItem(THEME) ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light")) === "dark";
  setTheme(dark ? "light" : "dark");
};
byId("compare").onclick = comparePins;
byId("form").onsubmit = (event) => event.preventDefault();
byId("form").addEventListener("focusout", () => (typing.key = null));
addEventListener("popstate", () => show());
addEventListener("storage", countPins);
acceptDrops(actions.drop);
watchServer(() => byId("work").dataset.state === "refused" && !byId("work").hidden && answer());
setTheme(localStorage.getItem(THEME));
countPins();
drawStart(forms, actions.drop);
show();
