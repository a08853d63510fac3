// Each rank's part of a tensor, drawn on the grid of ranks.

import { element } from "../dom.js";
import { layerName } from "./model.js";
import { code, drawn, link, note } from "./parts.js";

const [WIDTH, HEIGHT, LEAST] = [84, 56, 12]; // of a tensor's picture, in pixels
const MOST_NAMES = 12;
const LONG_NAME = 16; // characters; a card with such a name is wider

const colour = (rank, count) =>
  `oklch(0.68 0.13 ${(250 + (360 * rank) / Math.max(count, 3)) % 360})`;

function coordinates(rank, sizes) {
  return sizes.map(
    (each, axis) => Math.floor(rank / sizes.slice(axis + 1).reduce((a, b) => a * b, 1)) % each,
  );
}

/** The two dimensions to draw, down and across: those that are split, and then the last. */
function drawnDimensions({ splits }) {
  const dims = splits.map((_, dim) => dim).reverse();
  const chosen = dims
    .toSorted((a, b) => !splits[a].axes.length - !splits[b].axes.length)
    .slice(0, 2)
    .sort((a, b) => a - b);
  return [chosen.at(-2), chosen.at(-1)];
}

function picture(value, rank, grid) {
  const dims = drawnDimensions(value);
  const totals = dims.map((dim) =>
    dim === undefined ? 1 : Math.max(value.shape[dim] ?? grid.ranks, 1),
  );
  const isOpen = dims.some((dim) => value.shape[dim] === null);
  const aspect = dims[0] === undefined ? Infinity : isOpen ? 1 : Math.sqrt(totals[1] / totals[0]);
  const box = [Math.min(HEIGHT, WIDTH / aspect), Math.min(WIDTH, HEIGHT * aspect)].map((side) =>
    Math.max(side, LEAST),
  );
  const region = (withHalo) => {
    const [[y, height], [x, width]] = dims.map((dim, at) => {
      const [before, after] = (withHalo && value.splits[dim]?.halo) || [0, 0];
      const [start, stop] = value.parts[rank][dim] ?? [0, 1];
      const [low, high] = [Math.max(start - before, 0), Math.min(stop + after, totals[at])];
      return [
        (box[at] * low) / totals[at],
        high > low ? Math.max((box[at] * (high - low)) / totals[at], 1) : 0,
      ];
    });
    return drawn("rect", {
      x,
      y,
      width,
      height,
      fill: colour(rank, grid.ranks),
      class: withHalo ? "halo" : "part",
    });
  };
  const [height, width] = box;
  return drawn(
    "svg",
    { width, height, "aria-hidden": true },
    drawn("rect", { width, height, class: "outline" }),
    region(true),
    region(false),
  );
}

/** As a NumPy slice. A dynamic size is divided into shares. */
function slice(value, rank, grid) {
  const part = ([start, stop], dim) => {
    if (!value.splits[dim].axes.length) return ":";
    if (value.shape[dim] !== null || value.splits[dim].offsets) return `${start}:${stop}`;
    return `part ${start / (stop - start) + 1} of ${grid.ranks / (stop - start)}`;
  };
  return `[${value.parts[rank].map(part).join(", ")}]`;
}

function onGrid(value, grid) {
  const cell = (_, rank) =>
    element(
      "div",
      { class: "rank" },
      element(
        "small",
        { class: "muted" },
        `rank ${rank}`,
        grid.shape.length > 1 && ` (${coordinates(rank, grid.shape).join(", ")})`,
      ),
      picture(value, rank, grid),
      code(slice(value, rank, grid)),
    );
  const columns = grid.shape.length > 1 ? grid.shape.at(-1) : Math.min(grid.ranks, 8);
  const style = `grid-template-columns:repeat(${Math.min(columns, value.parts.length)},auto)`;
  return element(
    "div",
    { class: "wide" },
    element("div", { class: "ranks", style }, value.parts.map(cell)),
  );
}

const look = ({ type, sharding }) => `${type} ${sharding}`;

/** A weight that is kept in slices is drawn as those. */
function drawable({ name, value }) {
  const range = ({ offsets, sizes, strides }, dim) => {
    const [start, step] = [offsets[dim], strides[dim]];
    if (sizes[dim] === value.shape[dim]) return ":";
    return `${start}:${start + (sizes[dim] - 1) * step + 1}${step === 1 ? "" : `:${step}`}`;
  };
  const spelt = (slice) => `[${value.shape.map((_, dim) => range(slice, dim)).join(",\u00a0")}]`;
  const sliced = (alike) => ({
    name,
    slices: alike.map(spelt),
    value: { ...alike[0], place: value.place },
  });
  const groups = [...Map.groupBy(value.slices, look).values()];
  return groups.length ? groups.map(sliced) : [{ name, value }];
}

export const isSplit = ({ splits, slices = [] }) =>
  splits.some(({ axes }) => axes.length) || slices.some(isSplit);

/** Each row has a `name` and a `value`. Those of one type and one sharding share a picture. */
export function pictures(rows, grid) {
  const groups = Map.groupBy(
    rows.flatMap(drawable).filter(({ value }) => isSplit(value)),
    ({ value }) => look(value),
  );
  const title = ({ name, slices, value: { place } }) => [
    place ? link(`passes/0/${place.line}`, code(layerName(name))) : code(layerName(name)),
    slices && element("small", { class: "muted" }, `at each of ${slices.join(", ")}`),
  ];
  const card = (group) => {
    const [{ value }] = group;
    const [down, across] = drawnDimensions(value);
    const isWide = group.some(({ name, slices }) => slices || name.length > LONG_NAME);
    return element(
      "div",
      { class: `card tensor stack${isWide ? " named" : ""}` },
      element(
        "h3",
        { class: "row wrap" },
        group.slice(0, MOST_NAMES).map(title),
        group.length > MOST_NAMES && `and ${group.length - MOST_NAMES} more`,
      ),
      element("p", {}, code(value.type), " split as ", code(value.sharding)),
      onGrid(value, grid),
      value.shape.length > 2 && note(`Dimension ${down} runs down, and ${across} across.`),
    );
  };
  return element("div", { class: "tensors" }, [...groups.values()].map(card));
}
