import random

import pytest

from workbench.engine.tree import PrefixTree


@pytest.mark.parametrize("seed", range(5))
def test_equal_prefixes_are_one_node_whichever_siblings_have_gone(seed):
    rng, tree, held = random.Random(seed), PrefixTree(8), {}
    for _ in range(600):
        if held and rng.random() < 0.45:
            del held[rng.choice(list(held))]
        else:
            keys = tuple(rng.choices(range(rng.choice([2, 20])), k=rng.randint(1, 3)))
            assert held.setdefault(keys, tree.extend(tree.root, keys)) is tree.extend(
                tree.root, keys
            )
        prefixes = {keys[: end + 1] for keys in held for end in range(len(keys))}
        paths = [tuple(each.token for each in node.path()) for node in tree.nodes()]
        assert sorted(paths) == sorted(prefixes)
