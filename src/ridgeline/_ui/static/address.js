// The address holds the question, as #COMMAND?FIELD=TEXT&...

export function readAddress() {
  const [command, ...query] = location.hash.slice(1).split("?");
  return { command, fields: Object.fromEntries(new URLSearchParams(query.join("?"))) };
}

export function addressOf({ command, fields }) {
  const given = Object.entries(fields).filter(([, text]) => text.trim());
  return `#${command}?${new URLSearchParams(given)}`;
}
