// The source beside the IR after each pass.

import { counted, element, fill } from "../dom.js";
import { kernels, lastRank, packed, report, source, unpack } from "./data.js";
import { Listing, numbered, saveButton } from "./listing.js";
import { aboutLine } from "./model.js";
import { bar, duration, kernelLink, origin, whole } from "./parts.js";

const CONTEXT = 3; // unchanged rows around each change
const OWN = report.passes.findIndex(({ name }) => name === "specialise"); // one rank's code from here

const listings = [];

/** The same for two forms of one line. */
const opening = ({ text, source }) => `${source} ${/\S*/.exec(text.trimStart())}`;

/** The lines after a pass, and those lines with the ones that it removed among them. */
function listingAfter(position) {
  listings[position] ??= (async () => {
    const unpacking = unpack(packed.edits[position]); // beside those of the earlier passes
    const before = position ? (await listingAfter(position - 1)).lines : [];
    const rows = [];
    let at = 0;
    const take = (count, kind) => {
      for (const end = at + count; at < end; at++) rows.push({ ...before[at], kind });
    };
    const edits = await unpacking;
    if (!edits.length) return { lines: before, rows: before };
    for (const [kept, dropped, added] of edits) {
      take(kept);
      take(dropped, "removed");
      const former = new Map(rows.slice(rows.length - dropped).map((row) => [opening(row), row]));
      for (const [text, source] of added) {
        const row = { text, source, kind: position && "added" };
        const old = former.size > 0 && former.get(opening(row));
        if (old && !old.other) [row.other, old.other] = [old.text, text];
        rows.push(row);
      }
    }
    take(before.length - at);
    let number = 0;
    for (const row of rows) row.number = row.kind === "removed" ? undefined : ++number;
    const lines = rows
      .filter((row) => row.number)
      .map(({ text, source, number }) => ({ text, source, number }));
    return { lines, rows };
  })();
  return listings[position];
}

/** Long runs of unchanged rows become one row each, but for those whose start is in `opened`. */
function folded(rows, opened) {
  const shown = [];
  for (let start = 0, end; start < rows.length; start = end + 1) {
    for (end = start; end < rows.length && !rows[end].kind;) end++;
    const [from, to] = [start && start + CONTEXT, end < rows.length ? end - CONTEXT : end];
    const hides = to - from > CONTEXT && !opened.has(from);
    for (let at = start; at <= end && at < rows.length; at++) {
      if (!hides || at < from || at >= to) shown.push(rows[at]);
      else if (at === from)
        shown.push({ kind: "fold", from, text: `${whole(to - from)} unchanged lines` });
    }
  }
  return shown;
}

export class Passes {
  position = -1;
  line = 0;
  listing = { lines: [], rows: [] };
  showsChanges = true;
  opened = new Set();

  constructor() {
    this.source = new Listing("the source", "mlir", (row) => this.#pick(row.number, true));
    this.ir = new Listing("the IR", "mlir", (row) =>
      row.kind === "fold" ? this.#open(row) : this.#pick(row.source, false),
    );
    this.source.isMarked = (row) => row.number === this.line;
    this.ir.isMarked = (row) => this.line && row.source === this.line;
    this.source.show(numbered(source));
    this.title = element("h2", { class: "grow" });
    this.status = element("p", { class: "status muted", role: "status" });
    this.modes = ["Changes", "Whole"].map((name, index) =>
      element("button", { onclick: () => this.#setMode(index === 0) }, name),
    );
    this.steps = [
      ["Previous change", "↑", -1],
      ["Next change", "↓", 1],
    ].map(([title, text, step]) =>
      element("button", { title, "aria-label": title, onclick: () => this.#step(step) }, text),
    );
    const save = saveButton(
      () => `${this.position}-${report.passes[this.position].name}.mlir`,
      () => this.listing.lines.map((line) => line.text).join("\n"),
    );
    const segments = (buttons) => element("div", { class: "segments" }, buttons);
    const pane = (id, head, ...body) =>
      element(
        "section",
        { id, class: "card pane" },
        element("div", { class: "head row" }, head),
        body,
      );
    const sourceHead = [element("h2", { class: "grow" }, "Source"), this.source.finder];
    const irHead = [this.title, segments(this.modes), segments(this.steps), this.ir.finder, save];
    this.node = element(
      "div",
      { class: "columns" },
      this.#list(),
      pane("source", sourceHead, this.source.node, this.status),
      pane("ir", irHead, this.ir.node),
    );
  }

  #list() {
    const longest = Math.max(...report.passes.map((pass) => pass.seconds ?? 0));
    this.links = report.passes.map(({ name, seconds, added, removed, lines }, position) => {
      const changes = [
        added > 0 && element("span", { class: "good" }, `+${whole(added)} `),
        removed > 0 && element("span", { class: "bad" }, `−${whole(removed)}`),
      ];
      return element(
        "a",
        { href: `#passes/${position}`, class: added + removed ? "" : "idle" },
        element("span", { class: "name" }, name),
        element("span", { class: "number muted" }, seconds !== null && duration(seconds)),
        added + removed > 0 && [
          element("small", {}, position ? changes : counted(lines, "line")),
          seconds !== null && bar(seconds / longest),
        ],
      );
    });
    const head = element(
      "div",
      { class: "head row" },
      element("h2", { class: "grow" }, "Passes"),
      origin("measured"),
    );
    const items = element("div", { class: "items" }, this.links);
    return element("nav", { class: "card pane list", "aria-label": "Passes" }, head, items);
  }

  async show(wanted, line) {
    const position = report.passes[wanted] ? wanted : Math.max(this.position, 0);
    const [isFirst, hasMoved] = [this.position < 0, position !== this.position];
    this.position = position;
    this.links.forEach((link, index) => (link.ariaCurrent = String(index === position)));
    this.links[position].scrollIntoView({ block: "nearest", inline: "nearest" });
    fill(this.title, "Unpacking…");
    this.node.querySelector("#ir").inert = true;
    const listing = await listingAfter(position);
    if (position !== this.position) return;
    this.node.querySelector("#ir").inert = false;
    this.listing = listing;
    if (hasMoved) this.opened = new Set();
    this.#fill();
    this.ir.reveal(0, 0);
    this.#pick(line || this.line, true);
    if (this.line) this.source.reveal(this.line - 1);
    else if (isFirst && report.place) this.source.reveal(report.place.line - 1, CONTEXT);
  }

  step(by) {
    const isBusy = ({ added, removed }) => added + removed > 0;
    for (let at = this.position + by; report.passes[at]; at += by)
      if (isBusy(report.passes[at])) return void (location.hash = `passes/${at}`);
  }

  #fill() {
    const { name, added, removed } = report.passes[this.position];
    const hasChanges = this.position > 0 && added + removed > 0;
    const showsChanges = hasChanges && this.showsChanges;
    fill(
      this.title,
      !this.position ? "As it was read" : `${hasChanges ? "After" : "No change in"} ${name}`,
      lastRank && this.position >= OWN && element("span", { class: "muted" }, ` on ${lastRank}`),
    );
    this.modes.forEach((button, index) => {
      button.ariaPressed = String((index === 0) === showsChanges);
    });
    for (const button of [...this.modes, ...this.steps]) button.hidden = !hasChanges;
    const { rows } = this.listing;
    this.ir.show(showsChanges ? folded(rows, this.opened) : rows.filter((row) => row.number));
  }

  #setMode(showsChanges) {
    const anchor = this.ir.rows.find((row, at) => at >= this.ir.top && row.number)?.number ?? 0;
    this.showsChanges = showsChanges;
    this.#fill();
    this.ir.reveal(
      Math.max(
        this.ir.rows.findIndex((row) => row.number >= anchor),
        0,
      ),
      0,
    );
  }

  #open(fold) {
    this.opened.add(fold.from);
    this.#fill();
  }

  #step(by) {
    const { rows, top } = this.ir;
    const isChange = (row) => row?.kind === "added" || row?.kind === "removed";
    for (let at = top + CONTEXT + by; at >= 0 && at < rows.length; at += by)
      if (isChange(rows[at]) && !isChange(rows[at - 1])) return this.ir.reveal(at, CONTEXT);
  }

  /** Marks a line of the source and all that came from it, and brings the other side there. */
  #pick(line, inSource) {
    this.line = line;
    const first = this.ir.rows.findIndex(this.ir.isMarked);
    if (inSource && first >= 0) this.ir.reveal(first);
    else if (!inSource && line) this.source.reveal(line - 1);
    this.source.draw(true);
    this.ir.draw(true);
    if (!line) return fill(this.status, "Click a line on either side to find it on the other.");
    const count = this.listing.lines.filter(this.ir.isMarked).length;
    const homes = kernels.filter((kernel) => kernel.fused.some((op) => op.line === line));
    fill(
      this.status,
      `Line ${line} gives ${counted(count, "line")} of IR here.`,
      aboutLine(line),
      homes.length > 0 && [
        " It runs in ",
        homes.slice(0, 3).map((kernel, at) => [at ? ", " : "", kernelLink(kernel)]),
      ],
      homes.length > 3 && ` and ${homes.length - 3} more`,
    );
  }
}
