// One axis of the scatter: where each cell lies along it, and its ticks.

const MAX_LEVELS = 60;

/** The least distance between two values, if there are so few that points would pile up. */
function levelGap(values) {
  const finite = values.filter(Number.isFinite);
  const seen = new Set(finite);
  if (seen.size > MAX_LEVELS || seen.size === finite.length) return 0;
  const levels = [...seen].sort((a, b) => a - b);
  return levels.length < 2 ? 1 : Math.min(...levels.slice(1).map((v, i) => v - levels[i]));
}

/** From -0.5 to 0.5, and the same each time, so that a point keeps its place. */
function noise(row, salt) {
  let hash = Math.imul(row + 1, 0x9e3779b1) ^ Math.imul(salt, 0x7feb352d);
  hash = Math.imul(hash ^ (hash >>> 16), 0x85ebca6b);
  hash = Math.imul(hash ^ (hash >>> 13), 0xc2b2ae35);
  return ((hash ^ (hash >>> 16)) >>> 0) / 2 ** 32 - 0.5;
}

function roundTicks(low, high, most, least = 0) {
  const rough = Math.max((high - low) / most, least);
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((factor) => factor * unit >= rough);
  const first = Math.ceil(low / step);
  const length = Math.floor(high / step) - first + 1;
  return Array.from({ length }, (_, i) => Number(((first + i) * step).toPrecision(12)));
}

export class Axis {
  /** It spans all the cells, so that a filter moves no point. */
  constructor(values, { log, jitter, salt }) {
    this.log = log;
    this.whole = values.every((value) => !Number.isFinite(value) || Number.isInteger(value));
    const exact = log ? values.map(Math.log10) : values;
    const spread = jitter ? 0.5 * levelGap(exact) : 0;
    this.places = exact.map((place, row) => place + spread * noise(row, salt));
    let [low, high] = [Infinity, -Infinity];
    for (const place of exact) {
      if (Number.isFinite(place)) [low, high] = [Math.min(low, place), Math.max(high, place)];
    }
    if (low > high) [low, high] = [0, 1];
    const margin = 0.04 * (high - low) || Math.max(0.5, 0.05 * Math.abs(low));
    [this.low, this.high] = [low - margin - spread / 2, high + margin + spread / 2];
  }

  #share(place) {
    return (place - this.low) / (this.high - this.low);
  }

  /** From 0 to 1, and not finite for a cell that has no place. */
  share(row) {
    return this.#share(this.places[row]);
  }

  /** At most about `most` pairs of a value and its share. */
  ticks(most) {
    const values = this.log
      ? this.#logTicks(most)
      : roundTicks(this.low, this.high, most, this.whole ? 1 : 0);
    return values
      .map((value) => [value, this.#share(this.log ? Math.log10(value) : value)])
      .filter(([, share]) => share >= 0 && share <= 1);
  }

  #logTicks(most) {
    const { low, high } = this;
    if (high - low < 1) return roundTicks(10 ** low, 10 ** high, most);
    const factors = 3 * (high - low) <= most + 1 ? [1, 2, 5] : high - low < 2 ? [1, 3] : [1];
    const powers = roundTicks(Math.floor(low), high, most, 1);
    return powers.flatMap((power) => factors.map((factor) => Number(`${factor}e${power}`)));
  }
}
