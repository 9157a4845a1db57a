// Every token by its rank, on two log scales, with the stretch that each stage removed.
import { svg } from "../dom.js";
import { stageHue } from "./stages.js";

const [HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [172, 50, 6, 22, 20];
const FLOOR = HEIGHT - BOTTOM;

/** Neighbouring bins that met the same end, as one. */
function stretches(curve) {
  const found = [];
  for (const { ranks, removed_at } of curve) {
    if (found.at(-1)?.level === removed_at) found.at(-1).end = ranks[1];
    else found.push({ level: removed_at, first: ranks[0], end: ranks[1] });
  }
  return found;
}

export function rankCurve({ curve, levels }, width) {
  if (curve.length === 0) return null;
  const last = curve.at(-1).ranks[1];
  const decades = Math.min(8, Math.max(2, 2 * Math.ceil(-Math.log10(curve.at(-1).model) / 2)));
  const x = (rank) => LEFT + ((width - LEFT - RIGHT) * Math.log(rank)) / Math.log(last);
  const y = (share) => TOP + (FLOOR - TOP) * Math.min(1, -Math.log10(share) / decades);
  const steps = (name) =>
    curve.map((bin) => bin.ranks.map((rank) => `${x(rank)},${y(bin[name])}`).join(" ")).join(" ");

  function band({ level, first, end }) {
    const room = x(end) - x(first);
    const name = level === null ? "kept" : `${level - 1} ${levels[level].name}`;
    const words = [name, level !== null && String(level - 1)].find((own) => 7 * own.length < room);
    return svg(
      "g",
      { class: "wb-band", style: level === null ? "--hue:var(--wb-blue)" : stageHue(level - 1) },
      svg("title", {}, level === null ? name : `removed by ${name}`),
      level !== null && svg("rect", { x: x(first), y: TOP, width: room, height: FLOOR - TOP }),
      svg("line", { x1: x(first), x2: x(end), y1: TOP - 3, y2: TOP - 3 }),
      svg("text", { x: x(first) + room / 2, y: TOP - 9 }, words),
    );
  }
  const across = (power) => [
    svg("line", { x1: LEFT, x2: width - RIGHT, y1: y(10 ** -power), y2: y(10 ** -power) }),
    svg(
      "text",
      { x: LEFT - 6, y: y(10 ** -power) + 4, "text-anchor": "end" },
      power ? `1e-${power}` : "1",
    ),
  ];
  const ranks = [1, 10, 100, 1e3, 1e4, 1e5].filter((rank) => rank < last && x(rank) < width - 24);
  return svg(
    "svg",
    { width, height: HEIGHT, role: "img", "aria-label": "Probability by rank, on log scales" },
    svg("g", { class: "wb-grid" }, [0, 2, 4, 6, 8].filter((power) => power <= decades).map(across)),
    stretches(curve).map(band),
    svg("polygon", {
      class: "wb-after",
      points: `${LEFT},${FLOOR} ${steps("drawn")} ${x(last)},${FLOOR}`,
    }),
    svg("polyline", { class: "wb-before", points: steps("model") }),
    ranks.map((rank) =>
      svg(
        "text",
        { x: x(rank), y: HEIGHT - 5, "text-anchor": "middle" },
        rank < 1000 ? String(rank) : `${rank / 1000}k`,
      ),
    ),
  );
}
