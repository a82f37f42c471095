// Talks to the server, and notices when it has gone.

import { byId } from "./dom.js";

const HEARTBEAT_MS = 3000;

export class Refusal extends Error {
  constructor(problems) {
    super(problems.map((problem) => problem.cause).join(" "));
    this.problems = problems;
  }
}

export async function post(path, body, signal) {
  const headers = { "Content-Type": "application/json" };
  const reply = await fetch(`/page/${path}`, { method: "POST", headers, body: JSON.stringify(body), signal });
  if (!reply.ok) throw new Refusal((await reply.json()).problems);
  return reply;
}

export async function* events(question, signal) {
  const reply = await post("answer", question, signal);
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    for (const line of lines) {
      signal.throwIfAborted();
      yield JSON.parse(line);
    }
  }
  signal.throwIfAborted();
}

export function watchServer(onReturn) {
  setInterval(async () => {
    const alive = await fetch("/page/alive").then((reply) => reply.ok, () => false);
    const returned = alive && !byId("gone").hidden;
    byId("gone").hidden = alive;
    if (returned) onReturn();
  }, HEARTBEAT_MS);
}
