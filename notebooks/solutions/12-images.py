def many_parts(pictures, question):
    images = [{"type": "image", "image": picture} for picture in pictures]
    text = {"type": "text", "text": question}
    return [*images, text]


def embed(tokens, table, encoded):
    embeddings, filled = [], 0
    for token in tokens:
        if token == "<image>":
            embeddings.append(encoded[filled])
            filled += 1
        else:
            embeddings.append(table[token])
    return embeddings


def reusable(old, new):
    count = 0
    for ours, theirs in zip(old, new, strict=False):
        if ours != theirs:
            break
        count += 1
    return count
