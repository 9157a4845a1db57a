"""Models that take images: an encoder, whose output takes the place of some tokens' embeddings."""

import copy
import json
from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
import xxhash
from cachetools import LRUCache
from numpy.typing import NDArray

from workbench.errors import ContextError, InputError, ModelError, describe
from workbench.forking import new_lock
from workbench.interrupts import guarded
from workbench.model.devices import device_lock
from workbench.model.packed import prepack_layers
from workbench.model.probe import tolerance
from workbench.model.runner import Batch, Runner, Span
from workbench.text.image_files import digest_of, read_image, source_of, thumbnail
from workbench.text.images import EncodedImage, ImageEncoder, ImageNote, Part

SUPPORTED = "images work on Idefics3 models, such as HuggingFaceTB/SmolVLM-256M-Instruct"
_KEPT_BYTES = 128 << 20
_SETTINGS = (
    *("do_resize", "size", "resample", "do_image_splitting", "max_image_size", "do_rescale"),
    *("rescale_factor", "do_normalize", "image_mean", "image_std"),
)
"""Those that change what the model sees. Stored digests depend on this list."""


def is_supported(config: Any) -> bool:
    """Whether the model's images can be run.

    Other families let an image's tokens see ahead, give them several positions, or cross-attend.
    """
    return bool(config.model_type == "idefics3")


def refusal(config: Any, name: str) -> str:
    if getattr(config, "vision_config", None) is None:
        return f"{name} is a text model, and takes no images; {SUPPORTED}"
    return (
        f"the workbench cannot run the images of the {config.model_type} architecture; {SUPPORTED}"
    )


def read_processor(name: str, options: Mapping[str, Any]) -> Any:
    import transformers

    try:
        return transformers.AutoProcessor.from_pretrained(name, **options)
    except (ImportError, ValueError) as error:
        if not transformers.__version__.startswith("5.17."):
            raise
        raise ModelError(
            "with transformers 5.17, images need torchvision: install that, or transformers 5.18"
        ) from error


def language_model(model: Any) -> Any:
    """The text half as a causal language model, with the same weights and modules."""
    from transformers import AutoModelForCausalLM

    config = copy.deepcopy(model.config.text_config)
    config.eos_token_id = None  # that of the text model which it was trained from
    with torch.device("meta"):
        text = AutoModelForCausalLM.from_config(config)
    text.model, text.lm_head = model.model.text_model, model.lm_head
    text.generation_config, text.name_or_path = model.generation_config, model.name_or_path
    return text


def check_parity(model: Any, runner: Runner) -> None:
    """The smallest image, one of a single token, through transformers and through the runner."""
    config, places = model.config, np.arange(3)
    tokens = np.array([3, config.image_token_id, 4])
    side = config.vision_config.patch_size * config.scale_factor
    pixels = torch.rand(1, 1, 3, side, side, generator=torch.Generator().manual_seed(0))
    pixels, ids = pixels.to(model.device), torch.from_numpy(tokens)[None].to(model.device)
    with torch.inference_mode():
        expected = (
            model(input_ids=ids, pixel_values=pixels, use_cache=False).logits[0].float().cpu()
        )
    given = {1: _features(model.model, pixels, None)[0]}
    batch = Batch(tokens, places, places + 1, [Span(slice(0, 3), places + 1)], places, given)
    error = float((runner.forward(batch).logits - expected).abs().max())
    # The features of noise are far larger than an embedding, and so is their rounding.
    if not error <= 10 * tolerance(float(expected.std(-1).mean()), model.dtype):
        raise ModelError(f"with an image, the logits differ from transformers' by {error:.2g}")


def _features(body: Any, pixels: torch.Tensor, mask: torch.Tensor | None) -> NDArray[np.float32]:
    with torch.inference_mode():
        parts = body.get_image_features(pixels, mask, return_dict=True).pooler_output
        return torch.cat([part.flatten(0, -2) for part in parts]).float().cpu().numpy()


class VisionEncoder(ImageEncoder):
    """A model's image encoder. It runs in the caller's thread, so that other runs do not wait.

    An image is kept for as long as KV, a sequence or a conversation holds it, and a while longer.
    """

    def __init__(
        self, model: Any, processor: Any, options: Mapping[str, Any], weights: str, context: int
    ) -> None:
        """`model` is ours to change. `weights` is its digest."""
        self.token, self.encoded = model.config.image_token_id, 0
        self._model, self._context, self._device = model.model, context, model.device
        self._model.text_model = None  # the runner has its own copy
        prepack_layers(self._model)
        self._processor, self._options = processor, dict(options)
        settings = processor.image_processor.to_dict()
        if unknown := self._options.keys() - settings.keys():
            raise InputError(
                f"the image processor has no {min(unknown)!r}; it has {sorted(settings)}"
            )
        self._alive = WeakValueDictionary[str, EncodedImage]()
        self._recent = LRUCache[str, EncodedImage](_KEPT_BYTES, lambda one: one.embeddings.nbytes)
        self._lock = new_lock()
        chosen = [(settings | self._options).get(name) for name in _SETTINGS]
        self._salt = json.dumps(chosen, sort_keys=True, default=str)
        self._identity = xxhash.xxh3_128_hexdigest(f"{weights} {self._salt}".encode())

    @property
    def holds_any(self) -> bool:
        return bool(self._alive)

    @guarded
    def encode(self, parts: Sequence[Part]) -> list[EncodedImage]:
        return [self._encode(source_of(part)) for part in parts]

    def remember(self, image: EncodedImage) -> None:
        with self._lock:
            self._recent[image.note.digest] = self._alive[image.note.digest] = image

    def _encode(self, source: Any) -> EncodedImage:
        if isinstance(source, EncodedImage):
            if source.model != self._identity:
                raise InputError(
                    f"{source} is from another model, or other options; give the image itself"
                )
            return source
        image = read_image(source)
        digest = digest_of(image, self._salt)
        with device_lock(self._device), self._lock:  # two threads with one image encode it once
            if (known := self._alive.get(digest)) is None:
                note = ImageNote(digest, image.width, image.height, thumbnail(image))
                known = EncodedImage(note, self._identity, *self._run(image))
                self.encoded += 1
            self.remember(known)
        return known

    def _run(self, image: Any) -> tuple[tuple[int, ...], NDArray[np.float32]]:
        try:
            inputs = self._processor(
                text=self._processor.image_token,
                images=[[image]],
                add_special_tokens=False,
                return_tensors="pt",
                **self._options,
            )
        except Exception as error:
            raise InputError(
                f"the model's processor refused an image of {image.width} by {image.height}. "
                f"{describe(error)}"
            ) from error
        tokens = tuple(inputs["input_ids"][0].tolist())
        if len(tokens) > self._context:
            raise ContextError(
                f"the image has {len(tokens)} tokens, and the context {self._context}"
            )
        pixels, masks = (
            inputs[name].to(self._device) for name in ("pixel_values", "pixel_attention_mask")
        )
        # One by one, since all at once take gigabytes.
        tiles = zip(pixels.split(1, 1), masks.split(1, 1), strict=True)
        embeddings = np.concatenate([_features(self._model, *tile) for tile in tiles])
        if len(embeddings) != tokens.count(self.token):
            raise ModelError(
                f"the processor gave an image {tokens.count(self.token)} placeholders, and the "
                f"model {len(embeddings)} embeddings; see whether image_options suit it"
            )
        return tokens, embeddings
