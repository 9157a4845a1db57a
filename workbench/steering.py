"""`Steering`: vectors that are added to the outputs of a model's blocks."""

import math
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import xxhash
from numpy.typing import NDArray

from workbench.checks import check_flag
from workbench.errors import InputError

Vector = NDArray[np.float32]
Vectors = dict[int, Vector]


class Steering:
    """For each of some layers, a vector that is added to that block's output, times `scale`.

    It acts from the last token on; with `prompt`, on all the tokens before that too. `a + b` does
    both, `2 * a` is twice as strong, and `-a` the opposite. It never changes, and is
    equal to any that has its numbers.
    """

    def __init__(
        self, vectors: Mapping[int, Any], scale: float = 1.0, *, prompt: bool = False
    ) -> None:
        if not isinstance(vectors, Mapping):
            raise InputError(
                "a Steering takes a dict from layer to vector, such as {6: vector}, "
                f"not a {type(vectors).__name__}"
            )
        given = {check_layer(layer): _as_vector(layer, one) for layer, one in vectors.items()}
        scaled = _scaled(given, scale)
        self._fill(scaled, scaled if check_flag("prompt", prompt) else {})

    def _fill(self, vectors: Vectors, in_prompt: Vectors) -> Self:
        self._vectors, self._in_prompt = vectors, in_prompt
        hasher = xxhash.xxh3_128()
        for part in (vectors, in_prompt):
            for layer, vector in sorted(_nonzero(part).items()):
                if not np.isfinite(vector).all():
                    raise InputError(f"the vector for layer {layer} is too large for float32")
                # Adding 0 turns -0.0 into 0.0.
                hasher.update(f"{layer} {len(vector)} ".encode() + (vector + 0).tobytes())
            hasher.update(b";")
        self._digest = hasher.hexdigest()
        return self

    @property
    def vectors(self) -> dict[int, torch.Tensor]:
        """What it adds at each layer, with the scale applied: new float32 tensors."""
        return {layer: torch.tensor(vector) for layer, vector in sorted(self._vectors.items())}

    @property
    def prompt(self) -> bool:
        """Whether it, or a part of a sum, also acts on the tokens before the last."""
        return bool(self._in_prompt)

    def __add__(self, other: "Steering") -> "Steering":
        if not isinstance(other, Steering):
            return NotImplemented
        pairs = zip(parts_of(self), parts_of(other), strict=True)
        return from_parts(*(_summed([*mine.items(), *theirs.items()]) for mine, theirs in pairs))

    def __mul__(self, scale: float) -> "Steering":
        return from_parts(*(_scaled(part, scale) for part in parts_of(self)))

    __rmul__ = __mul__

    def __neg__(self) -> "Steering":
        return self * -1

    def __sub__(self, other: "Steering") -> "Steering":
        return self + -other if isinstance(other, Steering) else NotImplemented

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Steering) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __fingerprint__(self) -> str:
        return self._digest

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        where = ", prompt too" * self.prompt
        return f"<Steering {self._digest[:6]}: {describe_steering(self)}{where}>"


def check_layer(given: Any) -> int:
    layer = given.item() if getattr(given, "ndim", None) == 0 else given
    if isinstance(layer, bool) or not isinstance(layer, Integral):
        raise InputError(f"a layer is the number of a block, counted from 0, not {layer!r:.80}")
    return int(layer)


def _as_vector(layer: object, given: Any) -> Vector:
    name = f"the vector for layer {layer}"
    try:
        tensor = given.detach() if isinstance(given, torch.Tensor) else torch.tensor(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} must be a tensor or a list of numbers: {error}") from error
    if tensor.ndim != 1 or not len(tensor) or tensor.is_complex():
        raise InputError(
            f"{name} must be real and of shape [hidden size], "
            f"not {tensor.dtype} of shape {list(tensor.shape)}"
        )
    if not tensor.isfinite().all():
        raise InputError(f"{name} has NaN or infinite values")
    return tensor.to("cpu", torch.float32).numpy()


def _scaled(vectors: Vectors, scale: Any) -> Vectors:
    """New arrays, so that a caller who writes to a vector changes no steering."""
    number = scale.item() if getattr(scale, "ndim", None) == 0 else scale
    if isinstance(number, bool) or not (isinstance(number, Real) and math.isfinite(number)):
        raise InputError(f"a steering's scale must be a finite number, not {scale!r:.80}")
    with np.errstate(over="ignore", invalid="ignore"):
        return {layer: vector * np.float32(float(number)) for layer, vector in vectors.items()}


def _summed(pairs: Iterable[tuple[int, Vector]]) -> Vectors:
    total: Vectors = {}
    for layer, vector in pairs:
        if layer in total and len(total[layer]) != len(vector):
            sizes = f"{len(total[layer]):,} and {len(vector):,}"
            raise InputError(f"the vectors for layer {layer} have {sizes} numbers")
        with np.errstate(over="ignore"):
            total[layer] = total[layer] + vector if layer in total else vector
    return total


def _nonzero(vectors: Vectors) -> Vectors:
    return {layer: vector for layer, vector in vectors.items() if vector.any()}


def parts_of(steering: Steering) -> tuple[Vectors, Vectors]:
    """What it adds from the last token on, and what it adds before. Neither may be written to."""
    return steering._vectors, steering._in_prompt


def from_parts(vectors: Vectors, in_prompt: Vectors) -> Steering:
    return object.__new__(Steering)._fill(vectors, in_prompt)


def digest_of(steering: Steering) -> str:
    return steering._digest


def check_steering(value: object) -> Steering | None:
    if value is not None and not isinstance(value, Steering):
        raise InputError(
            "steering must be a wb.Steering({layer: vector}) or None, "
            f"not a {type(value).__name__}"
        )
    return value


def describe_steering(steering: Steering) -> str:
    """Such as "layer 6 by 41.2": the length of the vector at each layer."""
    lengths = sorted((layer, _length(vector)) for layer, vector in steering._vectors.items())
    return ", ".join(f"layer {layer} by {length:.3g}" for layer, length in lengths) or "nothing"


def _length(vector: Vector) -> float:
    return float(np.linalg.norm(vector.astype(np.float64)))


def is_close(one: Steering | None, other: Steering | None, tolerance: float) -> bool:
    """Whether they differ at each layer by at most this share of the vector's length."""
    if one is None or other is None or one == other:
        return one == other
    mine, theirs = one._vectors, other._vectors
    return mine.keys() == theirs.keys() and all(
        len(vector) == len(theirs[layer])
        and _length(vector - theirs[layer]) <= tolerance * _length(vector)
        for layer, vector in mine.items()
    )


class Fitted(NamedTuple):
    """A steering as a model's nodes hold it: with layers from 0, and None for adding nothing."""

    last: Steering | None
    """That of the last token, and of those that follow."""
    before: Steering | None
    """That of the tokens before it, if it reaches them."""

    def joined(self) -> Steering:
        return from_parts(*(one._vectors if one else {} for one in self))


UNSTEERED = Fitted(None, None)


class BlockShape(NamedTuple):
    """How many blocks a model has, and the size of a block's output for one token."""

    layers: int
    width: int

    def layer(self, layer: object) -> int:
        """A layer's number from 0. A negative one counts from the end."""
        if not -self.layers <= (index := check_layer(layer)) < self.layers:
            raise InputError(
                f"there is no layer {index}: the model's {self.layers} blocks are numbered "
                f"0 to {self.layers - 1}, or -{self.layers} to -1"
            )
        return index % self.layers

    def check(self, steering: Steering) -> None:
        for layer, vector in steering._vectors.items():
            if not 0 <= layer < self.layers:  # this runs in every pass, and `layer` is slow
                self.layer(layer)
            if len(vector) != self.width:
                raise InputError(
                    f"the vector for layer {layer} has {len(vector):,} numbers, "
                    f"and the model's hidden size is {self.width:,}"
                )

    def fit(self, steering: Steering) -> Fitted:
        self.check(steering)
        parts = (
            _nonzero(_summed((self.layer(layer), vector) for layer, vector in part.items()))
            for part in parts_of(steering)
        )
        return Fitted(*(from_parts(part, {}) if part else None for part in parts))
