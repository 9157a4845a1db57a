// The cells of a sweep, by column, as sweeps/cells.py packs them.

/** Copied, since a typed array must start at a multiple of its item's size. */
function unpack(Type, { buffer, byteOffset, byteLength }) {
  return new Type(buffer.slice(byteOffset, byteOffset + byteLength));
}

/** A column of words holds each once. Its codes are in the order in which it sorts. */
function wordColumn({ labels, codes }) {
  const keys = unpack(Int32Array, codes);
  return { labels, keys, at: (row) => labels[keys[row]] ?? null };
}

export function formatNumber(value) {
  if (Number.isNaN(value)) return "–";
  if (!Number.isFinite(value)) return value > 0 ? "∞" : "−∞";
  const size = Math.abs(value);
  if (size >= 1e7 || (size > 0 && size < 1e-4)) return value.toExponential(1).replace(/^-/, "−");
  const digits = size >= 1000 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 4 };
  return (value + 0).toLocaleString("en", digits).replace("-", "−");
}

export class Cells {
  constructor({ size, words, numbers }) {
    this.size = size;
    for (const [name, column] of Object.entries(words)) this[name] = wordColumn(column);
    this.numbers = new Map(numbers.map(([name, data]) => [name, unpack(Float64Array, data)]));
    this.all = Int32Array.from({ length: size }, (_, row) => row);
    /** For each family, the codes of its strategies. */
    this.members = this.family.labels.map(() => new Set());
    for (const row of this.all) this.members[this.family.keys[row]].add(this.strategy.keys[row]);
  }

  failed(row) {
    return this.error.keys[row] >= 0;
  }

  /** `filter` has a `column` of words with a `code` in it, or null; and `failed`. */
  matching({ column, code, failed }) {
    const keys = column && this[column].keys;
    return this.all.filter((row) => (!keys || keys[row] === code) && (!failed || this.failed(row)));
  }
}

/** Rows with no value come last in either direction, and equal ones stay in their order. */
export function sortRows(rows, keys, descending) {
  const sign = descending ? -1 : 1;
  return rows.toSorted((a, b) => {
    const missing = Number.isNaN(keys[a]) - Number.isNaN(keys[b]);
    return missing || sign * ((keys[a] > keys[b]) - (keys[a] < keys[b])) || a - b;
  });
}
