// The frame around the views: navigation, health, and whether what is shown is fresh.
import { NoAnswer } from "./api.js";
import { toasts } from "./dialog.js";
import { h, update } from "./dom.js";
import { Feed, feedEvents, refreshAll } from "./feed.js";
import { capitalized, clock } from "./format.js";
import { verdict } from "./health.js";
import { icon } from "./icons.js";
import { badge } from "./parts.js";
import { switchTheme } from "./theme.js";
import { copiesView } from "./view_copies.js";
import { eventsView } from "./view_events.js";
import { hostsView } from "./view_hosts.js";
import { overviewView } from "./view_overview.js";
import { performanceView } from "./view_performance.js";
import { poolsView } from "./view_pools.js";
import { vdisksView } from "./view_vdisks.js";

// Each makes {content, sources, showHealth}: its elements, what its feeds poll, and an optional listener.
const VIEWS = new Map(Object.entries({
  overview: overviewView,
  vdisks: vdisksView,
  hosts: hostsView,
  pools: poolsView,
  copies: copiesView,
  performance: performanceView,
  events: eventsView,
}));

const iconButton = (name, label, onclick) =>
  h("button", { class: "plain", "aria-label": label, title: label, onclick }, icon(name));

const closeDialogs = () => document.querySelectorAll("dialog").forEach((dialog) => dialog.close());

export class Shell {
  #navigation = h("nav", { "aria-label": "Views" });
  #heading = h("h1", { tabindex: -1 });
  #verdict = h("a", { href: "#/overview", class: "verdict", "aria-live": "polite" });
  #freshness = h("small");
  #notice = h("div", { role: "alert" });
  #content = h("div", { class: "content" });
  #listening = new AbortController();
  #feeds = [];
  #problems = null;
  #healthFeed;
  #system;
  #view;

  constructor({ user, system, changePassword, logOut }) {
    this.#system = system;
    document.body.replaceChildren(
      h("div", { class: "shell" },
        h("button", { class: "skip", onclick: () => this.#heading.focus() }, "Skip to the content"),
        h("aside", {},
          h("p", { class: "brand" }, h("img", { src: "icon.svg", alt: "" }), h("span", {}, system.name)),
          this.#navigation,
          h("div", { class: "account" },
            h("p", {}, h("b", {}, user.name), h("small", {}, user.role)),
            iconButton("theme", "Switch between light and dark", switchTheme),
            iconButton("key", "Change password", changePassword),
            iconButton("leave", "Log out", logOut))),
        h("main", {},
          h("header", {}, this.#heading, this.#freshness, iconButton("refresh", "Refresh", refreshAll), this.#verdict),
          this.#notice, this.#content)),
      toasts);
    const { signal } = this.#listening;
    addEventListener("hashchange", () => this.#route(), { signal });
    feedEvents.addEventListener("change", () => this.#showStanding(), { signal });
    this.#healthFeed = new Feed({ seconds: 3, calls: { problems: ["health"] }, show: ({ problems }) => (this.#problems = problems) });
    this.#route();
  }

  close() {
    this.#listening.abort();
    for (const feed of [this.#healthFeed, ...this.#feeds]) feed.stop();
    closeDialogs();
  }

  #route() {
    const asked = /^#\/(\w+)/.exec(location.hash)?.[1];
    const name = VIEWS.has(asked) ? asked : "overview";
    closeDialogs();
    for (const feed of this.#feeds) feed.stop();
    this.#view = VIEWS.get(name)();
    this.#feeds = this.#view.sources.map((source) => new Feed(source));
    this.#content.replaceChildren(...[this.#view.content].flat());
    update(this.#heading, capitalized(name));
    update(this.#navigation, [...VIEWS.keys()].map((each) =>
      h("a", { href: `#/${each}`, "aria-current": each === name && "page" }, icon(each), capitalized(each))));
    this.#heading.focus();
    this.#showStanding();
  }

  #showStanding() {
    const feeds = [this.#healthFeed, ...this.#feeds];
    const troubles = feeds.map((feed) => feed.trouble).filter(Boolean);
    const silent = troubles.some((trouble) => trouble instanceof NoAnswer);
    const problems = silent || this.#healthFeed.trouble ? null : this.#problems;
    const times = feeds.map((feed) => feed.updated).filter(Boolean);
    const [level, words] = verdict(problems);
    const text = silent
      ? "The node does not answer, so what you see may be out of date. The page keeps trying."
      : `Part of this page may be out of date: ${troubles[0]?.message}`;

    document.title = [problems?.length && words, this.#heading.textContent, this.#system.name].filter(Boolean).join(" · ");
    update(this.#verdict, badge(level, words));
    update(this.#freshness, times.length > 0 && `Updated ${clock(new Date(Math.min(...times)))}`);
    update(this.#notice, troubles.length > 0 && h("p", { class: "notice critical" }, icon("critical"), text));
    this.#content.classList.toggle("stale", silent);
    this.#view.showHealth?.(problems);
  }
}
