CLAIMS = [
    r"the middle pixel: \(255, 0, 0\)\nnumbers in all: 120000",
    r"answer: .*red circle",
    r"<Inspector",
    r"around_image>'\n.*\n 64 x '<image>'\n  1 x '<fake_token_around_image>'",
    r"\n80 tokens in all",
    r"the same token ids: True\nanswers: \[' Red', ' Blue'\]",
    r"red: 71 of 81 tokens were cached\nblue: 5 of 81",
    r"question first: [1-5] of 81",
    r"replies: \[.*, '.*[Bb]lue.*'\]",
    r"second question: [89]\d of (9\d|10\d) ",
    r"images encoded: 2\n",
]

WRONG = {
    "many_parts": [
        ("[*images, text]", "[text, *images]", "question goes last"),
        ("in pictures]", "in pictures[:1]]", r"'b\.png', 'a\.png'.*only the first"),
        ("[*images, text]", "[*pictures, text]", "picture needs a dict"),
        ("[*images, text]", "[*images, question]", "question needs a dict"),
        ("[*images, text]", "[images, text]", "flat list"),
        ("[*images, text]", "[part for one in images for part in (one, text)]", "Add it once"),
        ("[*images, text]", '[{"role": "user", "content": [*images, text]}]', "only the content"),
    ],
    "embed": [
        ("encoded[filled]", "table[token]", "never sees the picture"),
        ("filled += 1", "pass", r"gave \[\[1, 2\], \[7, 7\], \[7, 7\].*first embedding"),
        ("encoded[filled]", "encoded[len(embeddings)]", "position in the prompt"),
        ("encoded[filled]", "encoded.pop()", "from the end"),
        ("encoded[filled]", "encoded", "whole picture"),
    ],
    "reusable": [
        ("ours != theirs", "ours[0] != theirs[0]", r"'blue'.*gave 4.*only the tokens"),
        ("ours != theirs", "ours[1] != theirs[1]", "only the digests"),
        ("break", "continue", "Only a prefix"),
        ("ours != theirs", "ours != theirs or ours[1]", "every picture"),
        (
            "break\n        count += 1\n    return count",
            "return count\n        count += 1",
            "ends before",
        ),
        ("return count", "return len(new) - count", "must be computed"),
        (
            "zip(old, new, strict=False)",
            "((old[i], new[i]) for i in range(len(new)))",
            "IndexError.*new prompt can be longer",
        ),
    ],
}

ALSO_RIGHT = {
    "many_parts": [('{"type": "text", "text": question}', 'dict(text=question, type="text")')],
    "embed": [("encoded[filled]", "encoded.pop(0)")],
    "reusable": [
        ("break", "return count"),
        ("ours != theirs", "ours[0] != theirs[0] or ours[1] != theirs[1]"),
    ],
}
