// The first screen: what was compiled, the main figures, and the kernels.

import { counted, element, fill } from "../dom.js";
import { costModel } from "./choices.js";
import { gflops, intensity, kernels, lastRank, report, sum, timedSeconds } from "./data.js";
import { hasLayers, mainLayer } from "./model.js";
import {
  ORIGINS,
  amount,
  bar,
  code,
  duration,
  figures,
  kernelLink,
  lineLink,
  note,
  origin,
  percent,
  rounded,
  section,
  size,
  table,
  titled,
  whole,
} from "./parts.js";

const MOST_TYPES = 6;

function listed(types) {
  const rest = types.length - MOST_TYPES;
  return [...types.slice(0, MOST_TYPES), ...(rest > 0 ? [`and ${rest} more`] : [])].join(", ");
}

/** With times, the slowest are first until the user asks otherwise. */
export function kernelTable() {
  const { measured } = report;
  const share = (kernel) => (kernel.measured?.seconds ?? 0) / timedSeconds;
  const columns = [
    { title: "Kernel", kind: "tight", cell: kernelLink },
    hasLayers
      ? { title: "Layer", kind: "layers", cell: mainLayer }
      : { title: "Where", kind: "tight", cell: (kernel) => lineLink(kernel.place?.line) },
    { title: "Ops", kind: "number", cell: (kernel) => kernel.fused.length },
    measured && {
      title: "Time",
      origin: "measured",
      kind: "number",
      cell: (kernel) =>
        kernel.measured
          ? duration(kernel.measured.seconds)
          : kernel.number === null
            ? "not timed"
            : "not run",
    },
    measured && {
      title: "",
      kind: "tight",
      cell: (kernel) => kernel.measured && [bar(share(kernel)), ` ${percent(share(kernel))}`],
    },
    measured && {
      title: "GFLOP/s",
      origin: "measured",
      kind: "number",
      cell: (kernel) => gflops(kernel) && rounded(gflops(kernel)),
    },
    !measured && {
      title: "Operations",
      origin: "counted",
      kind: "number",
      cell: (kernel) => amount(kernel.work),
    },
    { title: "Bytes", origin: "counted", kind: "number", cell: (kernel) => size(kernel.bytes) },
    measured && {
      title: "Ops a byte",
      origin: "counted",
      kind: "number",
      cell: (kernel) => intensity(kernel) && rounded(intensity(kernel)),
    },
    hasLayers // a model has too many kernels for a paragraph on each
      ? { title: "Plan", kind: "brief muted", cell: ({ plan }) => titled(plan, plan) }
      : { title: "Plan", kind: "prose muted", cell: (kernel) => kernel.plan },
  ];
  const body = element("div");
  const buttons = ["Slowest first", "In order"].map((name, at) =>
    element("button", { onclick: () => sort(at === 0) }, name),
  );
  function sort(byTime) {
    buttons.forEach((button, at) => (button.ariaPressed = String((at === 0) === byTime)));
    fill(body, table(columns, byTime ? kernels.toSorted((a, b) => share(b) - share(a)) : kernels));
  }
  sort(Boolean(measured));
  return section(
    "Kernels",
    measured && kernels.length > 1 && element("div", { class: "segments" }, buttons),
    body,
  );
}

export function overview() {
  const { measured, passes, ranks, threads, sharding } = report;
  const where = [
    `${report.target}, ${report.chip}`,
    threads && counted(threads, "thread"),
    ranks && counted(ranks, "rank"),
  ];
  const ops = new Set(
    kernels.flatMap((kernel) => kernel.fused.map((op) => `${op.line}:${op.column}`)),
  );
  const work =
    measured?.work ??
    (kernels.every((kernel) => kernel.work !== null || kernel.number === null) &&
      sum(kernels, (kernel) => kernel.work));
  const shared = kernels.map((kernel) => kernel.shared_function).filter(Boolean);
  const isUnsplit = sharding?.grid && !ranks;
  const head = element(
    "div",
    {},
    element(
      "h2",
      { class: "title" },
      `@${report.function} `,
      element("span", { class: "muted" }, `in ${report.file}`),
    ),
    element("p", {}, code(`(${listed(report.arguments)}) → (${listed(report.results)})`)),
    note(
      `Compiled by Tilewright ${report.version} for ${where.filter(Boolean).join(", ")}.`,
      report.inputs.length > 0 && [" Inputs: ", code(listed(report.inputs)), "."],
    ),
    lastRank &&
      note(
        `Each rank has code of its own. These passes and kernels are those of ${lastRank}, the last`,
        measured ? ", and the measured times are rank 0’s." : ".",
      ),
    isUnsplit &&
      note(
        "These kernels are for one device. Give ",
        code("--ranks N"),
        " to see those of the last rank.",
      ),
  );
  const numbers = figures(
    measured && [
      `A call, median of ${whole(measured.runs)}`,
      duration(measured.median_seconds),
      "measured",
    ],
    ranks && sharding?.predicted && ["A call, predicted", duration(sharding.predicted.seconds), "model"],
    measured?.work && [
      ranks ? "GFLOP/s of rank 0" : "GFLOP/s",
      rounded(measured.work / measured.median_seconds / 1e9),
      "measured",
    ],
    ["Kernels", `${whole(kernels.length)} from ${counted(ops.size, "op")}`],
    shared.length > new Set(shared).size && [
      "Pieces of code for them",
      whole(kernels.length - shared.length + new Set(shared).size),
    ],
    work && [
      measured ? "Operations in a call" : "Operations, each kernel once",
      amount(work),
      "counted",
    ],
    ranks && sharding?.predicted && ["Collectives", whole(sharding.predicted.collectives)],
    measured?.collectives.length && [
      "In collectives",
      duration(sum(measured.collectives, (each) => each.seconds)),
      "measured",
    ],
    [`${passes.length - 1} passes`, duration(sum(passes, (pass) => pass.seconds)), "measured"],
    report.backend_seconds !== null && ["LLVM", duration(report.backend_seconds), "measured"],
  );
  const origins = Object.entries(ORIGINS).map(([kind, text]) =>
    element("p", {}, origin(kind), " ", text),
  );
  const model = kernels.some((kernel) => kernel.choices.length) && costModel();
  const node = element(
    "div",
    { class: "page stack" },
    head,
    numbers,
    kernels.length > 0 && kernelTable(),
    model,
    section("Where the numbers come from", origins),
  );
  return { node, show: (atModel) => atModel && model && model.scrollIntoView() };
}
