// The buttons that start tasks. They are left out where the user's role would only get a refusal.
import { explanation, toast } from "./dialog.js";
import { h } from "./dom.js";
import { icon } from "./icons.js";

let role = "";

export function setRole(value) {
  role = value;
}

// An administrator may do all that the page offers. `otherRole` may do this too.
const may = (otherRole) => ["Administrator", "SecurityAdmin", otherRole].includes(role);

// A task may have to read something before it can open its dialog.
export function starter(task) {
  let starting = false;
  return async () => {
    if (starting) return;
    starting = true;
    try {
      await task();
    } catch (error) {
      toast("critical", explanation(error));
    } finally {
      starting = false;
    }
  };
}

export const mainAction = (text, task) =>
  may() && h("button", { class: "primary", onclick: starter(task) }, icon("add"), text);

export const rowAction = (text, subject, task, otherRole) =>
  may(otherRole) && h("button", { class: "quiet", "aria-label": `${text} ${subject}`, onclick: starter(task) }, text);
