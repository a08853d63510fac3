// The list of kernels, and all that is known of one.

import { counted, dropdown, element, fill } from "../dom.js";
import { choicesOf } from "./choices.js";
import { gflops, intensity, isGpu, kernels, packed, report, source, timedSeconds, unpack } from "./data.js";
import { Listing, highlighted, numbered, saveButton } from "./listing.js";
import { amount, bar, code, duration, figures, lineLink, link, note, percent, rounded, section, shape, size, table, whole } from "./parts.js";

const LONGEST_QUOTE = 240; // characters

export class Kernels {
  current = null;

  constructor() {
    const longest = Math.max(...kernels.map((kernel) => kernel.measured?.seconds ?? 0));
    this.links = kernels.map(({ index, name, place, fused, measured }) =>
      element(
        "a",
        { href: `#kernels/${index}` },
        element("span", { class: "name" }, `${index + 1}. ${name}`),
        element("span", { class: "number muted" }, measured && duration(measured.seconds)),
        element("small", { class: "muted" }, place && `line ${place.line}, `, counted(fused.length, "op")),
        measured && bar(measured.seconds / longest),
      ),
    );
    const oninput = ({ target }) =>
      kernels.forEach(({ plan, fused }, index) => {
        const words = [plan, ...fused.map((op) => `${op.name} line ${op.line}`)].join(" ");
        this.links[index].hidden = !words.toLowerCase().includes(target.value.toLowerCase());
      });
    const filter = element("input", { type: "search", class: "grow", placeholder: "Filter by op or plan", "aria-label": "Filter kernels", oninput });
    const items = element("div", { class: "items" }, this.links);
    const list = element("nav", { class: "card pane list", "aria-label": "Kernels" }, element("div", { class: "head row" }, filter), items);
    this.detail = element("div", { class: "page stack" });
    this.node = kernels.length
      ? element("div", { class: "columns" }, list, this.detail)
      : element("div", { class: "page stack" }, note("This function has no kernels: nothing in it computes on whole arrays."), codeOf(Object.keys(packed.code)));
  }

  show(index) {
    const kernel = kernels[index] ?? this.current ?? kernels[0];
    if (!kernel) return;
    this.links.forEach((each, at) => (each.ariaCurrent = String(at === kernel.index)));
    this.links[kernel.index].scrollIntoView({ block: "nearest", inline: "nearest" });
    if (kernel === this.current) return;
    this.current = kernel;
    fill(this.detail, heading(kernel), costOf(kernel), fusedInto(kernel), loopsOf(kernel), choicesOf(kernel), launchesOf(kernel), codeOf(kernel.code));
    this.detail.scrollTop = 0;
  }

  step(by) {
    const next = kernels[this.current?.index + by];
    if (next) location.hash = `kernels/${next.index}`;
  }
}

const heading = ({ index, name, plan }) =>
  element("div", {}, element("h2", { class: "title" }, `${index + 1}. ${name}`), element("p", {}, plan));

function costOf(kernel) {
  const { measured, bytes } = kernel;
  const work = kernel.work ?? (measured ? measured.work / measured.launches : null);
  const isOpen = kernel.nests.some((nest) => nest.loops.some((loop) => loop.size === null));
  return [
    figures(
      measured && ["Time", `${duration(measured.seconds)}, ${percent(measured.seconds / timedSeconds)}`, "measured"],
      measured?.launches > 1 && ["Launches in a call", whole(measured.launches), "measured"],
      gflops(kernel) && ["GFLOP/s", rounded(gflops(kernel)), "measured"],
      work !== null && ["Operations", amount(work), "counted"],
      bytes !== null && ["Bytes", size(bytes), "counted"],
      intensity(kernel) && ["Operations a byte", rounded(intensity(kernel)), "counted"],
    ),
    report.measured && !measured && kernel.number !== null && note("It did not run for these inputs."),
    isOpen && note("Some sizes are known only at run time.", !report.inputs.length && [" Give ", code("--input"), " to see its cost, and the choices that those sizes make."]),
  ];
}

function fusedInto({ fused }) {
  const quote = ({ line }) => {
    const text = source[line - 1]?.trim() ?? "";
    return code(highlighted(text.length > LONGEST_QUOTE ? `${text.slice(0, LONGEST_QUOTE)}…` : text, "mlir"));
  };
  const columns = [
    { title: "Where", kind: "tight", cell: (op) => lineLink(op.line) },
    { title: "Op", kind: "tight", cell: (op) => op.name },
    { title: "Source", kind: "quote", cell: quote },
  ];
  const title = fused.length > 1 ? `Fused from ${fused.length} ops` : "Made from one op";
  return section(title, table(columns, fused.toSorted((a, b) => a.line - b.line)));
}

function loopsOf({ nests, blocking }) {
  const loop = ({ name, kind, size }) =>
    element("span", { class: `chip ${kind === "parallel" ? "" : "summed"}`, title: kind }, `${name} < ${whole(size)}`, kind !== "parallel" && ` ${kind}`);
  const operand = ({ name, element: type, shape: sizes, indices }) =>
    element("div", { class: "operand" }, element("span", { class: "muted" }, name), code(`[${indices.join(", ")}]`), code(shape([...sizes, type])));
  const nest = ({ op, loops, operands }, at) =>
    element(
      "div",
      { class: "stack nest" },
      element("div", { class: "row wrap" }, element("h3", {}, nests.length > 1 && `${at + 1}. `, op), loops.map(loop)),
      element("div", { class: "operands" }, operands.map(operand)),
    );
  const cuts = Object.entries(blocking).map(([name, count]) => element("span", { class: "chip" }, `${name}: ${whole(count)}`));
  const cut = cuts.length > 0 && element("div", { class: "row wrap nest" }, element("h3", {}, "Cut into"), cuts);
  return nests.length > 0 && section("Loops, after fusion", nests.map(nest), cut);
}

function launchesOf({ index, launches }) {
  const layouts = (launch) =>
    Object.keys(launch.layouts).length > 0 && link(`layouts/${index}/${launches.indexOf(launch)}`, counted(Object.keys(launch.layouts).length, "layout"));
  const columns = [
    { title: "Function", cell: (launch) => code(launch.function) },
    { title: "Launched", kind: "tight", cell: ({ runs }) => (runs === null ? "decided at run time" : runs ? "yes" : "not for these sizes") },
    { title: "Plan", kind: "prose", cell: (launch) => launch.summary },
    { title: "Blocks", kind: "number", cell: (launch) => whole(launch.blocks) },
    { title: "Threads", kind: "number", cell: (launch) => whole(launch.threads) },
    { title: "Shared", kind: "number", cell: (launch) => size(launch.shared_bytes) },
    { title: "", kind: "tight", cell: layouts },
  ];
  return launches.length > 0 && section("Launches", table(columns, launches, ({ runs }) => runs === false && "muted"));
}

const MULTIPLIES = /^\s+(?:v?fn?m(?:add|sub|la|ls)|fma\b|v?pdp|vdp|v?pmadd|[su]dot|v?p?mul|fmul|(?:wg)?mma)/;

/** Of the loops that hold no other, the one with the most multiplications, and then the longest. */
export function busiestLoop(lines) {
  const labels = new Map();
  let [best, lastEnd] = [null, -1];
  lines.forEach((text, end) => {
    const label = /^([.$]?L\w+):/.exec(text);
    if (label) labels.set(label[1], end);
    const start = label ? undefined : labels.get(/[.$]?L\w*BB\w+/.exec(text)?.[0]);
    if (start === undefined) return;
    if (start > lastEnd) {
      const weight = lines.slice(start, end).filter((line) => MULTIPLIES.test(line)).length + (end - start) / 1e6;
      if (weight > (best?.weight ?? 0)) best = { start, end, weight };
    }
    lastEnd = end;
  });
  return best;
}

function codeOf(names) {
  const title = isGpu ? "PTX" : "Assembly";
  if (!names.length)
    return section(title, note(isGpu ? "There is no PTX for it." : "LLVM has folded its code into its caller’s, or found that it has none."));
  const listing = new Listing(`the ${isGpu ? "PTX" : "assembly"}`, "assembly");
  const head = element("div", { class: "row wrap" });
  const about = note();
  (async () => {
    const texts = await Promise.all(names.map((name) => unpack(packed.code[name])));
    const functions = texts.map((text, at) => {
      const lines = text.split("\n");
      return { name: names[at], lines, loop: busiestLoop(lines) };
    });
    const weight = ({ loop }) => Math.floor(loop?.weight ?? 0);
    let current = functions.reduce((best, each) => (weight(each) > weight(best) && !(isGpu && weight(best)) ? each : best));
    const show = (chosen) => {
      const { lines, loop } = (current = chosen);
      listing.isMarked = ({ number }) => loop && number > loop.start && number <= loop.end + 1;
      listing.show(numbered(lines));
      listing.reveal(loop?.start ?? 0, 2);
      fill(about, loop && `The marked lines, ${loop.start + 1} to ${loop.end + 1}, are its innermost loop with the most multiplications.`);
    };
    const options = functions.map((each) => [each, `${each.name} (${counted(each.lines.length, "line")})`]);
    const save = saveButton(() => `${current.name}.${isGpu ? "ptx" : "s"}`, () => current.lines.join("\n"));
    fill(head, dropdown("Function", options, current, show), element("span", { class: "grow" }), listing.finder, save);
    show(current);
  })();
  return section(title, head, element("div", { class: "framed" }, listing.node), about);
}
