// Modal dialogs: a task's form, with the node's refusal in it; and the word that a task is done.
import { NoAnswer, Refusal, SessionEnded, run } from "./api.js";
import { h, update } from "./dom.js";
import { refreshAll } from "./feed.js";
import { commandLine } from "./format.js";
import { icon } from "./icons.js";

const TOAST_MS = 6000;

export const toasts = h("div", { class: "toasts", role: "status" });

export function toast(level, text) {
  const element = h("p", { class: `toast ${level}` }, icon(level), text);
  toasts.append(element);
  setTimeout(() => element.remove(), TOAST_MS);
}

export function openDialog(title, body) {
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, h("h2", {}, title), body);
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

// What to tell the user of a command that failed. Any other error is our own bug, and is thrown on.
export function explanation(error) {
  if (error instanceof Refusal) return error.code ? `${error.message} (${error.code})` : error.message;
  if (error instanceof NoAnswer) return error.message;
  if (error instanceof SessionEnded) return "The session has ended.";
  throw error;
}

export const alertBox = (text) => h("p", { class: "notice critical", role: "alert" }, icon("critical"), text);

// `choices` is a list of [value, text].
export const select = (name, choices, attributes = {}) =>
  h("select", { name, ...attributes }, choices.map(([value, text]) => h("option", { value }, text)));

export const input = (name, attributes = {}) =>
  h("input", { name, autocomplete: "off", spellcheck: "false", autocapitalize: "none", ...attributes });

export const field = (label, control, hint) =>
  h("label", { class: "field" }, h("span", {}, label), control, hint && h("small", {}, hint));

export const checkbox = (name, label, value) =>
  h("label", { class: "check" }, h("input", { type: "checkbox", name, value }), label);

// `call(values)` makes [command, options, object] from the form, where `values.all(name)` lists ticked boxes.
export function openTask({ title, about, fields = [], verb, dangerous, call, done }) {
  const outcome = h("div");
  const preview = h("code", { class: "command" });
  const submit = h("button", { class: dangerous ? "danger" : "primary" }, verb);
  const cancel = h("button", { type: "button", autofocus: fields.length === 0, onclick: () => dialog.close() }, "Cancel");
  let busy = false;

  function currentCall() {
    const data = new FormData(form);
    const values = Object.fromEntries([...data].map(([name, value]) => [name, value.trim()]));
    return call({ ...values, all: (name) => data.getAll(name) });
  }

  function setBusy(value) {
    busy = value;
    submit.ariaDisabled = String(busy);
    update(submit, busy ? "Working…" : verb);
    update(cancel, busy ? "Close" : "Cancel");
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (busy) return;
    setBusy(true);
    update(outcome);
    try {
      await run(currentCall());
      dialog.close();
      toast("good", done);
    } catch (error) {
      const doubt = error instanceof NoAnswer ? " It may have done this, so look before you try again." : "";
      if (dialog.open) update(outcome, alertBox(explanation(error) + doubt));
      else toast("critical", `${title}: ${explanation(error)}${doubt}`);
    }
    setBusy(false);
    refreshAll();
  }

  const oninput = () => update(preview, commandLine(currentCall()));
  const form = h("form", { onsubmit, oninput },
    about && h("p", {}, about), fields, preview, outcome, h("footer", {}, cancel, submit));
  oninput();
  const dialog = openDialog(title, form);
}
