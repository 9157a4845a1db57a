// A token that holds part of a character, from what characters.py says of it. It shows the
// character, and how many of its bytes have come: 首 1/3, 首 2/3, 首 3/3.

/** The character that a node leaves open, if all the tokens that go on from it agree on one. */
export function completion(splits, node, childrenOf) {
  const found = new Set();
  const visit = (at) => {
    for (const child of childrenOf(at).filter((one) => splits[one] && !splits[one].breaks)) {
      const [part] = splits[child].parts;
      if (part.open) visit(child);
      else found.add(part.text);
    }
  };
  if (splits[node]?.parts.at(-1).open) visit(node);
  return found.size === 1 ? [...found][0] : undefined;
}

/** With the `character` that it turned out to begin, if that is known. */
export function completed(split, character) {
  if (!character) return split;
  const last = { ...split.parts.at(-1), text: character, open: false };
  return { ...split, parts: split.parts.with(-1, last) };
}

export function fraction({ last, length }) {
  return length ? `${last}/${length}` : "";
}

export function describeBytes({ parts, bytes, breaks }) {
  const lines = parts
    .filter((part) => part.length)
    .map(({ text, first, last, length, open }) => {
      const which = first === last ? `byte ${first}` : `bytes ${first} to ${last}`;
      return `${which} of ${length} of ${open ? `a character that could be: ${text}` : text}`;
    });
  const broken = breaks ? ["it leaves the character before it unfinished"] : [];
  return [`bytes: ${bytes}`, ...lines, ...broken].join("\n");
}
