// The node's REST interface, and the session's token.

const TOKEN = "svcnode.token";
const LISTING_SECONDS = 15;
const PATIENT_SECONDS = 300; // A task may wait for a drain, and a long list may come over a slow link.

// The node answered, and said no.
export class Refusal extends Error {
  constructor(text) {
    const [, code = "", reason] = /^(?:error code: \d+, error text: )?(?:(CMMVC\d+[EW]) )?(.*)$/s.exec(text);
    super(reason.replaceAll("\\x3a", ":"));
    this.code = code;
  }
}

export class NoAnswer extends Error {}

export class SessionEnded extends Error {}

export const sessionEvents = new EventTarget();

// The answer must begin within `seconds`.
async function post(path, headers, options, seconds = PATIENT_SECONDS) {
  const request = new AbortController();
  let response, text, timer;
  const allow = (time) => {
    clearTimeout(timer);
    timer = setTimeout(() => request.abort(), 1000 * time);
  };
  try {
    allow(seconds);
    const body = JSON.stringify(options);
    response = await fetch(`rest/${path}`, { method: "POST", headers, body, signal: request.signal });
    allow(PATIENT_SECONDS);
    text = await response.text();
  } catch {
    throw new NoAnswer("The node does not answer.");
  } finally {
    clearTimeout(timer);
  }
  try {
    return { status: response.status, value: JSON.parse(text) };
  } catch {
    throw new Refusal(text || `The node answered with HTTP status ${response.status}.`);
  }
}

// A header carries bytes, so text goes as UTF-8.
const headerValue = (text) => String.fromCharCode(...new TextEncoder().encode(text));

export async function logIn(user, password) {
  const headers = { "X-Auth-Username": headerValue(user), "X-Auth-Password": headerValue(password) };
  const { status, value } = await post("auth", headers, null, 4 * LISTING_SECONDS);
  if (status !== 200) throw new Refusal(String(value));
  sessionStorage.setItem(TOKEN, value.token);
}

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

const forgetToken = () => sessionStorage.removeItem(TOKEN);

// The token is forgotten here even if the node cannot be told.
export async function logOut() {
  const headers = { "X-Auth-Token": sessionStorage.getItem(TOKEN) };
  forgetToken();
  await post("logout", headers, null).catch(() => {});
}

// Runs [command, options, object]. Options that are empty are left out.
export async function run([command, options = {}, object], seconds) {
  const token = sessionStorage.getItem(TOKEN);
  const path = object === undefined ? command : `${command}/${encodeURIComponent(object)}`;
  const given = Object.fromEntries(Object.entries(options).filter(([, value]) => value !== ""));
  const headers = { "Content-Type": "application/json", "X-Auth-Token": token };
  const { status, value } = await post(path, headers, given, seconds);
  if (status === 200) return value;
  if (status !== 403) throw new Refusal(String(value));
  if (token === sessionStorage.getItem(TOKEN)) {
    forgetToken();
    sessionEvents.dispatchEvent(new Event("ended"));
  }
  throw new SessionEnded();
}

// Runs the read-only commands of {name: call}, and returns {name: reply}.
export async function read(calls) {
  const reply = async ([name, call]) => [name, await run(call, LISTING_SECONDS)];
  return Object.fromEntries(await Promise.all(Object.entries(calls).map(reply)));
}
