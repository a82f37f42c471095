// Joins the address, the form and the answer.

import { addressOf, readAddress } from "./address.js";
import { addPlots, clearAnswer, drawAnswer, drawChain, drawHeadline } from "./answer.js";
import { ask, stop } from "./asking.js";
import { showAssumptions } from "./assumptions.js";
import { byId, el, fill, notify } from "./dom.js";
import { acceptDrops, askUse, filesOf, hold, missingFiles, namedFiles, upload } from "./files.js";
import { drawForm, fieldsOf, showProblems } from "./form.js";
import { comparePins, countPins, pin } from "./pins.js";
import { post, watchServer } from "./server.js";
import { drawStart, dropZone } from "./start.js";

const TYPING_PAUSE_MS = 150;
const THEME = "ridgeline-theme";
const EXAMPLE = "made-up-gpus.csv";

const forms = await (await fetch("/page/forms")).json();
await hold([new File([await (await fetch(`/page/static/${EXAMPLE}`)).blob()], EXAMPLE)], forms.upload);
let question = { command: "", fields: {} };
let view = null;
let typing = { key: null, timer: 0 };

const withFiles = () => ({ ...question, files: filesOf(question.fields) });
const changed = (change) => ({ ...question, fields: { ...question.fields, ...change } });
const labelOf = (key) => forms.fields[question.command].find((field) => field.key === key)?.label ?? key;
const asFiles = (names) => names.map((name) => `@${name}`).join("; ");

function invite(title, wanted, key, ...more) {
  view = null;
  stop("waiting");
  clearAnswer(el("h1", {}, title), dropZone(wanted, forms.upload, (files) => actions.drop(files, key)), ...more);
}

function answer(applied) {
  if (question.command === "diagnose" && !question.fields.paths) {
    const example = el("a", { href: addressOf(changed({ paths: asFiles([EXAMPLE]) })) }, "Try a made-up log of four GPUs");
    return invite("Why is my job slow?", "Drop a profiler trace, a job's log, a GPU monitor's output or a server's metrics.", "paths", el("p", {}, example));
  }
  const lacking = fieldsOf(question, forms).filter((field) => field.file).flatMap(({ key }) => missingFiles(question.fields[key]).map((name) => ({ key, name })));
  if (lacking.length) {
    invite("This question rests on a file", `A link holds no files. Drop ${lacking.map(({ name }) => name).join(" and ")} here again.`);
    return showProblems(lacking.map(({ key, name }) => ({ option: key, cause: `needs the file ${name}.` })));
  }
  const before = view;
  const on = {
    headline(next) {
      drawHeadline(next, before, actions);
      drawChain(next.chain, before, actions);
    },
    view(next) {
      view = next;
      on.headline(next);
      drawAnswer(next, applied, actions);
    },
    assumptions: (more) => view.assumptions.push(...more),
    chain(links) {
      view.chain = links;
      drawChain(links, before, actions, view);
    },
    plots: (plots) => addPlots(plots, actions),
    end: () => view.chain.length || fill(byId("chain")),
  };
  ask(withFiles(), { on, again: () => answer() });
}

function show(applied) {
  clearTimeout(typing.timer);
  typing.key = null;
  const before = question.command;
  question = readAddress();
  const known = Object.hasOwn(forms.fields, question.command);
  byId("start").hidden = known;
  byId("work").hidden = byId("tools").hidden = !known;
  byId("work").dataset.command = question.command;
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

// Each use has a label, what to do, and the names of files that usually call for it.
function usesOf(names) {
  const start = (command, fields) => () => go({ command, fields });
  const like = (command) => forms.questions.find((each) => each.command === command).fields;
  const files = asFiles(names);
  const { model, on, rate, ttft, tpot } = like("serve");
  const here = byId("work").hidden ? [] : fieldsOf(question, forms).filter((field) => field.file && (field.many || names.length === 1));
  const ofOne = [
    ["A workload", "plan it", () => openWorkload(names[0]), /\.toml$/],
    ["A model's config.json", "does it fit?", start("memory", { ...like("memory"), model: files }), /\.(json|gguf)$/],
    ["A request log", "size a fleet for it", start("serve", { model, on, ttft, tpot, requests: files }), /\.(csv|tsv|jsonl)/],
    ["A price list", "plan a purchase with it", start("plan", { ...like("plan"), "cost.prices": files }), /\.csv$/],
    ["A verl or NeMo-RL config", "plan it", start("plan", { config: files }), /\.(ya?ml|sh)$/],
  ];
  const uses = [
    ...(names.length === 1 ? ofOne : []),
    ["A training config", "will it run?", start("train", { config: files, on: like("train").on }), /\.(ya?ml|sh|toml|py)$/],
    ["A server's config or manifest", "what does it carry?", start("serve", { config: files, on, rate }), /\.(ya?ml|sh)$/],
    ["A trace or a log", "why is it slow?", start("diagnose", { paths: files }), /\.(gz|log|txt|out|json|sqlite|prom)$/],
    ["Accounting from sacct", "buy or schedule?", start("cluster", { files }), /sacct|\.(txt|psv|csv)/],
  ];
  const usual = ([, , , pattern]) => Number(pattern.test(names[0].toLowerCase()));
  return {
    here: here.map((field) => [field.label, () => go(changed({ [field.key]: files }))]),
    anew: uses.toSorted((a, b) => usual(b) - usual(a)),
  };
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
  apply(change, text) {
    const moved = Object.entries(change).filter(([key, now]) => now !== (question.fields[key] ?? ""));
    go(changed(change), { text, inputs: moved.map(([key, now]) => [labelOf(key), question.fields[key], now]) });
  },
  follow: (change) => go({ command: "plan", fields: { ...view.plan, ...change } }),

  // An assumption that this form has no field for is edited in a plan of the same job.
  explain(figure) {
    const own = fieldsOf(question, forms);
    const editorOf = (key) => {
      const field = own.find((each) => each.key === key);
      if (field) return { field, set: (text, what) => actions.apply({ [key]: text }, what) };
      const planned = view.plan && forms.fields.plan.find((each) => each.key === key);
      return planned && { field: planned, asPlan: true, set: (text) => actions.follow({ [key]: text }) };
    };
    showAssumptions(view.assumptions, figure, editorOf, forms, async (files) => asFiles(await hold(files, forms.upload)));
  },

  async drop(files, key) {
    const names = await hold(files, forms.upload);
    if (!names.length) return;
    if (key) go(changed({ [key]: asFiles(names) }));
    else if (names.every((name) => namedFiles(question.fields).includes(name))) show();
    else askUse(names, usesOf(names));
  },

  async download(kind) {
    notify("Preparing the file.");
    const planned = kind === "workload" && view.plan && { command: "plan", fields: view.plan };
    try {
      const reply = await post(`download/${kind}`, { ...withFiles(), ...planned });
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
byId("assumptions").onclick = () => actions.explain(null);
byId("pin").onclick = () => pin(question, view, labelOf);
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
