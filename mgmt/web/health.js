// The problems that `health` lists. `problems` is null while they are not known.
import { h } from "./dom.js";
import { capitalized, counted, few, number, time } from "./format.js";
import { icon } from "./icons.js";
import { worst } from "./parts.js";

const PROBLEMS_SHOWN = 5;

// Its level, and a few words.
export function verdict(problems) {
  if (!problems) return ["idle", "Health unknown"];
  if (problems.length === 0) return ["good", "Healthy"];
  return [worst(problems.map((problem) => problem.severity)), counted(problems.length, "problem")];
}

// One cut cable is a problem for every mdisk behind it. The first of those that are alike stands for them all.
function problemItem(alike) {
  const [problem] = alike;
  const hosts = new Set(alike.flatMap((each) => each.hosts.split(",")).filter(Boolean));
  const facts = [
    capitalized(problem.severity),
    few(alike.map((each) => each.object_name).filter(Boolean)),
    problem.since && `since ${time(problem.since)}`,
    hosts.size > 0 && `hosts: ${few([...hosts])}`,
    problem.event_id && `event ${problem.event_id}`,
  ];
  return h("li", { class: problem.severity }, icon(problem.severity),
    h("div", {},
      h("b", {}, capitalized(problem.description)),
      alike.length > 1 && h("span", { class: "tag" }, `and ${number(alike.length - 1)} more like it`),
      problem.data_at_risk === "yes" && h("span", { class: "badge critical" }, "Data at risk"),
      h("p", {}, problem.remedy),
      h("small", {}, facts.filter(Boolean).join(" · "))));
}

// The worst come first, and all of them if `whole`.
export function healthPanel(problems, inventory, whole, toggle) {
  const [level, words] = verdict(problems);
  const list = (problems ?? []).toSorted((one, other) => (other.severity === "critical") - (one.severity === "critical"));
  const risk = list.some((problem) => problem.data_at_risk === "yes") ? "data is at risk" : "no data is at risk";
  const kinds = Map.groupBy(list, (problem) => `${problem.severity} ${problem.event_id} ${problem.data_at_risk}`);
  const brief = [...kinds.values()].slice(0, PROBLEMS_SHOWN);
  return h("section", { class: `health ${level}`, "aria-label": "Health" },
    h("header", {}, icon(level), h("h2", {}, list.length ? `${words}, and ${risk}` : words), h("span", {}, inventory),
      list.length > brief.length &&
        h("button", { class: "quiet", "aria-expanded": String(whole), onclick: toggle }, whole ? "Show fewer" : "Show each")),
    list.length > 0 && h("ul", {}, (whole ? list.map((problem) => [problem]) : brief).map(problemItem)));
}
