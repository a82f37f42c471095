// Builds elements. Text goes in as text nodes, so a name can never become markup.

export const byId = (id) => document.getElementById(id);

export function el(spec, attributes = {}, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  if (tag === "button") node.type = "button";
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else if (name === "style") Object.assign(node.style, value);
    else if (value === true) node.setAttribute(name, "");
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  return fill(node, ...children);
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return node;
}

// Reports put `commands` in backticks.
export const prose = (text) => text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? el("code", {}, part) : part));

export const percent = (share) => `${100 * share}%`;

let noticeTimer;

export function notify(text) {
  const notice = fill(byId("notice"), text);
  notice.hidden = false;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (notice.hidden = true), 6000);
}

export function openDialog(title, ...content) {
  const dialog = byId("dialog");
  const close = el("button", { onclick: () => dialog.close() }, "Close");
  fill(dialog, el("header", {}, el("h2", { id: "dialog-title" }, title), close), ...content);
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}
