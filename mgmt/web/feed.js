// Polling: one round at a time, more slowly for long lists, and not at all in a hidden tab.
import { NoAnswer, Refusal, SessionEnded, read } from "./api.js";

const ROWS_PER_SECOND = 200;
const LONGEST_PAUSE_SECONDS = 60;

const feeds = new Set();

// Fires "change" when a round ends, well or badly.
export const feedEvents = new EventTarget();

export class Feed {
  trouble = null; // Why the last round failed.
  updated = null; // When one last succeeded.
  #source;
  #timer;
  #busy = false;
  #again = false;

  // `source` is {seconds, calls, show}: `show` gets the replies to `calls`, as `read` returns them.
  constructor(source) {
    this.#source = source;
    feeds.add(this);
    this.refresh();
  }

  stop() {
    feeds.delete(this);
    clearTimeout(this.#timer);
  }

  async refresh() {
    clearTimeout(this.#timer);
    this.#again = this.#busy; // A round that is under way may have missed a change.
    if (this.#busy || document.hidden) return;
    this.#busy = true;
    let rows = 0;
    try {
      const replies = await read(this.#source.calls);
      if (!feeds.has(this)) return;
      rows = Object.values(replies).flat().length;
      this.trouble = null;
      this.updated = new Date();
      this.#source.show(replies);
    } catch (error) {
      this.trouble = error;
      if (![NoAnswer, Refusal, SessionEnded].some((kind) => error instanceof kind)) reportError(error);
    }
    this.#busy = false;
    if (!feeds.has(this)) return;
    const pause = Math.max(this.#source.seconds, Math.min(rows / ROWS_PER_SECOND, LONGEST_PAUSE_SECONDS));
    this.#timer = setTimeout(() => this.refresh(), this.#again ? 0 : 1000 * pause);
    feedEvents.dispatchEvent(new Event("change"));
  }
}

export function refreshAll() {
  for (const feed of feeds) feed.refresh();
}

document.addEventListener("visibilitychange", refreshAll);
