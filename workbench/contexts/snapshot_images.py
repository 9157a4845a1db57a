"""The images in a snapshot: their embeddings, and the nodes and messages that refer to them."""

import base64
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import torch

from workbench.contexts.snapshot_file import Tensors
from workbench.engine.engine import Engine
from workbench.engine.tree import Node
from workbench.text.chat import Message
from workbench.text.images import EncodedImage, ImageNote, ImagePiece, image_parts, with_images


class SavedImages:
    """The images of one snapshot by their digests, as it is written or read."""

    def __init__(self) -> None:
        self._images: dict[str, EncodedImage] = {}

    def _digest(self, image: EncodedImage) -> str:
        return self._images.setdefault(image.note.digest, image).note.digest

    def plain_messages(self, messages: Sequence[Message]) -> list[Message]:
        return with_images(messages, [self._digest(p["image"]) for p in image_parts(messages)])

    def write(self, nodes: Sequence[Node], contents: dict[str, Any], tensors: Tensors) -> None:
        keys = enumerate(node.key for node in nodes)
        pieces = [[i, self._digest(k.image), k.index] for i, k in keys if isinstance(k, ImagePiece)]
        for digest, image in self._images.items():
            note = asdict(image.note) | {
                "thumbnail": base64.b64encode(image.note.thumbnail).decode()
            }
            contents.setdefault("images", []).append(
                {"note": note, "model": image.model, "tokens": image.tokens}
            )
            tensors[f"image {digest}"] = torch.from_numpy(image.embeddings)
        if pieces:
            contents["pieces"] = pieces

    def read(
        self, engine: Engine, contents: dict[str, Any], tensors: Tensors
    ) -> dict[int, ImagePiece]:
        """The keys of the nodes that are pieces of an image."""
        for entry in contents.get("images", ()):
            note = ImageNote(
                **entry["note"] | {"thumbnail": base64.b64decode(entry["note"]["thumbnail"])}
            )
            embeddings = tensors[f"image {note.digest}"].numpy().copy()
            image = EncodedImage(note, entry["model"], tuple(entry["tokens"]), embeddings)
            engine.images.remember(self._images.setdefault(note.digest, image))
        return {
            node: ImagePiece(int(tensors["tokens"][node]), digest, index, self._images[digest])
            for node, digest, index in contents.get("pieces", ())
        }

    def messages(self, plain: Sequence[Message]) -> list[Message]:
        return with_images(plain, [self._images[part["image"]] for part in image_parts(plain)])
