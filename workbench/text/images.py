"""Images as parts of a prompt. `model/vision.py` encodes them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from workbench.errors import InputError

Part = Mapping[str, Any]


@dataclass(frozen=True)
class ImageNote:
    """What a run keeps of an image."""

    __fingerprint_tag__ = "ImageNote"

    digest: str
    """Of its pixels, and of how the model prepares them."""
    width: int
    height: int
    thumbnail: bytes = field(repr=False)
    """A small JPEG."""


@dataclass(frozen=True, eq=False, repr=False)
class EncodedImage:
    """An image as one model sees it. It can stand for the image in that model's messages."""

    __fingerprint_tag__ = "EncodedImage"

    note: ImageNote
    model: str
    """A digest of that model's weights and image settings."""
    tokens: tuple[int, ...]
    """What stands for it in a prompt: placeholders, and the markers around them."""
    embeddings: NDArray[np.float32]
    """[placeholders, width]"""

    def __repr__(self) -> str:
        return f"<image of {self.note.width}x{self.note.height}, {self.note.digest[:8]}>"

    def __deepcopy__(self, memo: object) -> Self:
        return self


@dataclass(frozen=True)
class ImagePiece:
    """The key of one placeholder. Two images have the same tokens, but never an equal piece."""

    __fingerprint_tag__ = "ImagePiece"

    token: int
    digest: str
    index: int
    image: EncodedImage = field(compare=False)

    @property
    def embedding(self) -> NDArray[np.float32]:
        row: NDArray[np.float32] = self.image.embeddings[self.index]
        return row


class ImageEncoder:
    """The base of image encoders. It refuses every image, and `refusal` says why."""

    token: int | None = None
    """The placeholder."""

    def __init__(self, refusal: str = "images need a model; see docs/images.md") -> None:
        self._refusal = refusal

    @property
    def holds_any(self) -> bool:
        """Whether an image that it has encoded may still be in use."""
        return False

    def encode(self, parts: Sequence[Part]) -> list[EncodedImage]:
        if parts:
            raise InputError(self._refusal)
        return []

    def remember(self, image: EncodedImage) -> None:
        """Take in an image that was encoded earlier."""
        raise InputError(self._refusal)

    def check_bare(self, tokens: Sequence[int]) -> None:
        """Refuse a placeholder without its image, which the model would read as a plain token."""
        if self.token is not None and self.token in tokens:
            raise InputError(
                "the tokens have an image's placeholder but no image. An image comes only in a "
                "message, and cannot be copied or written again by its token ids"
            )

    def keys(self, image: EncodedImage) -> list[int | ImagePiece]:
        digest, places = image.note.digest, iter(range(len(image.embeddings)))
        return [
            ImagePiece(token, digest, next(places), image) if token == self.token else token
            for token in image.tokens
        ]


NO_IMAGES = ImageEncoder()


def is_image_part(part: object) -> bool:
    return isinstance(part, Mapping) and part.get("type") in ("image", "image_url")


def image_parts(messages: Sequence[Mapping[str, Any]]) -> list[Part]:
    contents = (message["content"] for message in messages if _has_content(message))
    lists = (content for content in contents if isinstance(content, list | tuple))
    return [part for content in lists for part in content if is_image_part(part)]


def with_images(messages: Sequence[Mapping[str, Any]], images: Sequence[Any]) -> list[Any]:
    """A copy of the messages in which the image parts hold these, in order."""
    rest = iter(images)

    def replaced(content: Any) -> Any:
        if not isinstance(content, list | tuple):
            return content
        return [{"type": "image", "image": next(rest)} if is_image_part(p) else p for p in content]

    return [
        {**message, "content": replaced(message["content"])} if _has_content(message) else message
        for message in messages
    ]


def _has_content(message: object) -> bool:
    return isinstance(message, Mapping) and "content" in message
