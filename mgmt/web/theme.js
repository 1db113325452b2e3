// Light or dark: as the system has it, until the user chooses the other.

const CHOICE = "svcnode.theme";
const root = document.documentElement;

export function applyTheme() {
  root.dataset.theme = localStorage.getItem(CHOICE) ?? "";
}

export function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  if ((root.dataset.theme || system) === system) localStorage.setItem(CHOICE, system === "dark" ? "light" : "dark");
  else localStorage.removeItem(CHOICE);
  applyTheme();
}
