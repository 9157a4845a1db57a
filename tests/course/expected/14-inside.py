CLAIMS = [
    r"12 blocks, and 768 numbers",
    r"block  0: Mary +0\.00%, favourite ' get'",
    r"(block  [0-7]: Mary +0\.0\d%.*\n){8}block  8: Mary +1\.\d\d%, favourite ' her'",
    r"block  9: Mary (100\.00| 99\.9\d)%, favourite ' Mary'",
    r"block 11: Mary +70\.07%, favourite ' Mary'\nthe model itself: Mary 70\.07%",
    r"written: ' Mary",
    r"<Inspector",
    r"scale  1: fresh 1\.[2-4]\d%, disgusting 0\.0[01]%",
    r"scale  0: fresh 0\.4\d%, disgusting 0\.0[45]%",
    r"scale -1: fresh 0\.[01]\d%, disgusting 0\.[45]\d%",
    r"plain: . (amazing|great)\b(.*)\nglad: . (?!\1\2\n)(amazing|great)",
    r"cross: . (terrible|awful|horrible|pretty bad)",
    r"<SteeringLab at a scale of -1>",
    # The mood climbs from -2 to 1, and is nearer to zero at both ends.
    r"=-6\) +-?0\.\d\n.*=-2\) +-(1\.[3-9]|2\.\d)\n.*=-1\) +-(0\.[3-9]|1\.[0-2])\n",
    r"=0\) +0\.[0-6]\n.*=1\) +(0\.[7-9]|1\.\d)\n.*\n.*=6\) +-?0\.[0-4]\n",
    # The plain model's perplexity, and then the steered model's.
    r"=0\) +(\d\d\.\d) +\1\n",
    r"(happy \(scale=-?[0-2]\) +[1-4]\d\.\d +([7-9]|[12]\d)\.\d\n){5}",
    r"=-6\) +\d{3,}\.\d +[1-5]\.\d\n",
    r"=6\) +\d{3,}\.\d +[1-5]\d\.\d\n",
    r"scale -6: .*\.{5}",
    r"scale 6: .*(sunshine|relaxed)",
]

WRONG = {
    "settles_at": [
        ("return layer", "return favourites.index(favourites[-1])", r"gave 1\..*first appears"),
        ("return layer", "return layer + 1", "counted from 0"),
        ("return layer", "return layer - 1", "the one after it"),
        ("return layer", "return len(favourites) - layer", "how many layers agree"),
        ("return layer", "return favourites[layer]", "That is the token"),
        ("return layer", "return layer or None", "all the layers agree"),
        ("layer > 0 and ", "", "IndexError.*past the first layer"),
    ],
    "mean_difference": [
        ("a - b", "b - a", "wrong way round"),
        ("a - b", "abs(a - b)", "Keep the sign"),
        ("a - b", "a", "does not cancel"),
        (" / len(pairs)", "", r"gave \[6, -2, -2\].*That is the sum"),
        ("len(pairs)", "2", "need not be two"),
        ("len(pairs)", "len(differences[0])", "length of a hidden state"),
        ("sum(place) / len(pairs)", "place[0]", "only the first pair"),
        (
            "len(pairs) for place in zip(*differences, strict=True)",
            "len(place) for place in differences",
            "mean for each pair",
        ),
    ],
    "steered_pass": [
        ("enumerate(blocks)", "enumerate([list, *blocks])", r"\[add_one, double, rev.*goes into"),
        ("number == layer", "True", "after every block"),
        ("number == layer", "number >= layer", "Once is enough"),
        ("number == layer", "number == len(blocks) - 1", "at the very end"),
        ("enumerate(blocks)", "enumerate(blocks[: layer + 1])", "still have to run"),
        ("enumerate(blocks)", "enumerate(blocks, 1)", "counted from 0"),
        ("x + scale * v", "x + v", "leave out the scale"),
        ("x + scale * v", "scale * (x + v)", "Scale only the vector"),
        ("x + scale * v", "scale * v", "replace the hidden state"),
    ],
}

ALSO_RIGHT = {
    "settles_at": [("== favourites[-1]", "== favourites[layer]")],
    "mean_difference": [("sum(place) / len(pairs)", "sum(x / len(place) for x in place)")],
    "steered_pass": [
        (
            "state = [x + scale * v for x, v in zip(state, vector, strict=True)]",
            "for i, v in enumerate(vector): state[i] += scale * v",
        )
    ],
}
