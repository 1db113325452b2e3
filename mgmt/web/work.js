// The background work of lsprogress.
import { h } from "./dom.js";
import { words } from "./format.js";
import { bar, note } from "./parts.js";

const WORK_SHOWN = 4;
const KINDS = {
  flashcopy: "FlashCopy",
  preparation: "FlashCopy preparing",
  cleaning: "FlashCopy stopping",
  sync: "Mirror",
  evacuation: "Emptying an mdisk",
  remotecopy: "Remote copy",
};

export const NO_WORK = "Nothing is being copied or moved.";

export const kindOf = (work) => KINDS[work.type] ?? words(work.type);

export function workSummary(list) {
  if (list.length === 0) return note(NO_WORK);
  const item = (work) =>
    h("li", {}, h("b", {}, work.object_name),
      h("span", {}, `${kindOf(work)}, ${work.status === "running" ? "" : `${work.status} at `}${work.progress}%`),
      bar(`${work.progress}% done`, [["used", Number(work.progress)]]));
  return [
    h("ul", { class: "gauges" }, list.slice(0, WORK_SHOWN).map(item)),
    list.length > WORK_SHOWN && note(`And ${list.length - WORK_SHOWN} more.`),
  ];
}
