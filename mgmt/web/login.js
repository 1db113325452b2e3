// The forms that stand before the shell: logging in, and changing one's password.
import { Refusal, logIn, run } from "./api.js";
import { alertBox, explanation, field, input } from "./dialog.js";
import { h, update } from "./dom.js";
import { icon } from "./icons.js";

const passwordInput = (name, autocomplete) => input(name, { required: true, type: "password", autocomplete });

// `reason` says why the form is shown.
function showForm({ verb, reason, fields, act, after }) {
  const outcome = h("div", {}, reason && h("p", { class: "notice warning", role: "alert" }, icon("warning"), reason));
  const submit = h("button", { class: "primary" }, verb);

  async function onsubmit(event) {
    event.preventDefault();
    submit.disabled = true;
    update(outcome);
    try {
      await act();
    } catch (error) {
      update(outcome, alertBox(explanation(error)));
      form.querySelector("[type=password]").select();
    }
    submit.disabled = false;
  }

  const brand = h("h1", { class: "brand" }, h("img", { src: "icon.svg", alt: "" }), "svcnode");
  const form = h("form", { class: "card", onsubmit }, brand, outcome, fields, submit, after);
  document.title = `${verb} · svcnode`;
  document.body.replaceChildren(h("main", { class: "login" }, form));
  form.querySelector("input").focus();
}

// `enter` is called once there is a token.
export function showLogin(reason, enter) {
  const user = input("user", { required: true, autocomplete: "username" });
  const password = passwordInput("password", "current-password");
  showForm({
    verb: "Log in",
    reason,
    fields: [field("User", user), field("Password", password)],
    act: () => logIn(user.value.trim(), password.value).then(enter),
    after: h("small", {}, "There is no default password. Set the first one on the node: ",
      h("code", {}, "svcctl chuser -password SECRET superuser")),
  });
}

// `user` is the reply to lscurrentuser. A change ends the user's tokens, so this logs in again.
export function showPasswordChange(user, enter, cancel) {
  const old = passwordInput("oldpassword", "current-password");
  const [fresh, again] = ["password", "again"].map((name) => passwordInput(name, "new-password"));

  async function act() {
    if (fresh.value !== again.value) throw new Refusal("The two new passwords differ.");
    await logIn(user.name, old.value); // A mistyped one is refused here, where it ends no token.
    await run(["chcurrentuser", { oldpassword: old.value, password: fresh.value }]);
    await logIn(user.name, fresh.value);
    await enter();
  }

  showForm({
    verb: "Change password",
    reason: user.password_change_required === "yes" && `${user.name} must choose a new password first.`,
    fields: [field("Present password", old), field("New password", fresh), field("New password again", again)],
    act,
    after: h("button", { type: "button", onclick: cancel }, "Cancel"),
  });
}
