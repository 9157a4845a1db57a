"""The checks of lesson 14, on the logit lens and steering vectors."""

import operator
from statistics import fmean

from exercises import checking

from checks.comparing import Function, compare

Vector = list[float]
Pairs = list[tuple[Vector, Vector]]


@checking()
def settles_at(answer: Function) -> None:
    def right(favourites: list[str]) -> int:
        return next(at for at in range(len(favourites)) if len(set(favourites[at:])) == 1)

    def past_the_start(favourites: list[str]) -> int:
        layer = len(favourites) - 1
        while favourites[layer - 1] == favourites[-1]:
            layer -= 1
        return layer

    compare(
        answer,
        right,
        [
            ([" be", " the", " her", " Mary", " Mary", " Mary"],),
            ([" the", " Mary", " her", " Mary", " Mary"],),
            ([" the", " the", " the", " John"],),
            ([" Mary", " her", " Mary"],),
            ([" the", " the", " the"],),
        ],
        {
            "That is where the token first appears. It has to stay the favourite from there on.": (
                lambda favourites: favourites.index(favourites[-1])
            ),
            "Layers are counted from 0.": lambda favourites: right(favourites) + 1,
            "That is the last layer with another favourite. Return the one after it.": (
                lambda favourites: right(favourites) - 1
            ),
            "That is how many layers agree at the end. Return the number of the first of them.": (
                lambda favourites: len(favourites) - right(favourites)
            ),
            "That is the token. Return the number of the layer.": lambda favourites: favourites[-1],
            "If all the layers agree, the answer is 0.": lambda favourites: (
                right(favourites) or None
            ),
            "You step back past the first layer. Stop at layer 0.": past_the_start,
        },
    )


@checking()
def mean_difference(answer: Function) -> None:
    def by(combine: Function = operator.sub, gather: Function = fmean) -> Function:
        return lambda pairs: [
            gather([combine(towards[at], away[at]) for towards, away in pairs])
            for at in range(len(pairs[0][0]))
        ]

    def for_each_pair(pairs: Pairs) -> Vector:
        return [fmean(towards) - fmean(away) for towards, away in pairs]

    compare(
        answer,
        by(),
        [
            ([([5, 1, 2], [1, 1, 4]), ([3, 0, 7], [1, 2, 7])],),
            ([([2, 9], [5, 4])],),
            ([([1, 0], [0, 3]), ([4, 1], [2, 1]), ([9, 2], [3, 8])],),
        ],
        {
            "The sign is the wrong way round. Subtract `away` from `towards`.": (
                by(lambda a, b: b - a)
            ),
            "Keep the sign: it says which way to push.": by(lambda a, b: abs(a - b)),
            "You leave out `away`, so what the two texts share does not cancel.": (
                by(lambda a, b: a)
            ),
            "That is the sum. Divide it by the number of pairs.": by(gather=sum),
            "There need not be two pairs. Divide by their number.": (
                by(gather=lambda place: sum(place) / 2)
            ),
            "You divide by the length of a hidden state. Divide by the number of pairs.": (
                lambda pairs: by(gather=lambda place: sum(place) / len(pairs[0][0]))(pairs)
            ),
            "You use only the first pair. Take the mean of all.": lambda pairs: by()(pairs[:1]),
            "That is a mean for each pair. Return one for each place in a hidden state.": (
                for_each_pair
            ),
        },
    )


@checking()
def steered_pass(answer: Function) -> None:
    def double(state: Vector) -> Vector:
        return [2 * x for x in state]

    def reverse(state: Vector) -> Vector:
        return state[::-1]

    def add_one(state: Vector) -> Vector:
        return [x + 1 for x in state]

    def passing(
        when: Function = operator.eq, mix: Function = lambda x, v, scale: x + scale * v
    ) -> Function:
        """`when` gets a block's number and the layer; `mix` a number of each list and the scale."""

        def run(
            blocks: list[Function], state: Vector, layer: int, vector: Vector, scale: float
        ) -> Vector:
            for number, block in enumerate(blocks):
                state = block(state)
                if when(number, layer):
                    state = [mix(x, v, scale) for x, v in zip(state, vector, strict=True)]
            return state

        return run

    right = passing()

    def describe(blocks: list[Function], *others: object) -> str:
        names = ", ".join(block.__name__ for block in blocks)
        return f"steered_pass([{names}], {', '.join(map(str, others))})"

    compare(
        answer,
        right,
        [
            ([add_one, double, reverse], [1, 2], 1, [10, 0], 3),
            ([double, reverse, double], [1, 2], 0, [1, 5], -1),
            ([add_one, double], [0, 1, 2], 1, [4, 0, 2], 0.5),
            ([double, add_one], [3, 4], 0, [7, 7], 0),
        ],
        {
            "You add to what goes into the block. Add to what comes out.": (
                lambda blocks, *others: right([list, *blocks], *others)
            ),
            "You add after every block. Add only after block number `layer`.": (
                passing(lambda number, layer: True)
            ),
            "You add after the later blocks too. Once is enough: they carry it on.": (
                passing(operator.ge)
            ),
            "You add at the very end. The later blocks have to work on the sum.": (
                lambda blocks, state, layer, *others: right(blocks, state, len(blocks) - 1, *others)
            ),
            "You stop at the steered block. The later blocks still have to run.": (
                lambda blocks, state, layer, *others: right(
                    blocks[: layer + 1], state, layer, *others
                )
            ),
            "Blocks are counted from 0.": passing(lambda number, layer: number + 1 == layer),
            "You leave out the scale. Multiply the vector by it.": (
                passing(mix=lambda x, v, scale: x + v)
            ),
            "You scale the hidden state too. Scale only the vector.": (
                passing(mix=lambda x, v, scale: scale * (x + v))
            ),
            "You replace the hidden state. Add to it.": passing(mix=lambda x, v, scale: scale * v),
        },
        describe=describe,
    )
