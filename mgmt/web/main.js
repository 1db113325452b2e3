// The page's start: the login form, or the shell if there is a session.
import { setRole } from "./actions.js";
import { SessionEnded, hasToken, logOut, read, sessionEvents } from "./api.js";
import { explanation } from "./dialog.js";
import { showLogin, showPasswordChange } from "./login.js";
import { Shell } from "./shell.js";
import { applyTheme } from "./theme.js";

let shell = null;

function askForLogin(reason) {
  shell?.close();
  showLogin(reason, enter);
}

function leave() {
  logOut();
  askForLogin();
}

async function enter() {
  const { user } = await read({ user: ["lscurrentuser"] });
  if (user.password_change_required === "yes") return showPasswordChange(user, enter, leave);
  const { system } = await read({ system: ["lssystem"] });
  const changePassword = () => {
    shell.close();
    showPasswordChange(user, enter, resume);
  };
  setRole(user.role);
  shell?.close();
  shell = new Shell({ user, system, changePassword, logOut: leave });
}

const resume = () => enter().catch((error) => error instanceof SessionEnded || askForLogin(explanation(error)));

applyTheme();
sessionEvents.addEventListener("ended", () => askForLogin("Your session has ended. Log in again to go on."));
if (hasToken()) resume();
else askForLogin();
