"""A model's own processor, which turns messages and their images into tokens."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from volgrid.errors import InputError, require


@contextmanager
def loading(name: str, what: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0][:300]
        raise InputError(f"{name} cannot be loaded ({cause}). Give the Hub name or the folder of {what}.") from error


def load_processor(name: str) -> Any:
    require("torch", "local")
    with loading(name, "a model's processor"):
        processor = require("transformers", "local").AutoProcessor.from_pretrained(name, trust_remote_code=False)
    if not (hasattr(processor, "image_processor") and processor.chat_template):
        raise InputError(f"{name} has no processor with images and a chat template. Give a vision chat model's.")
    return processor


def encode(processor: Any, chats: list[list[dict[str, Any]]]) -> Any:
    """The model's inputs, up to where it would answer each chat."""
    padding = {"padding": True, "padding_side": "left"}
    return processor.apply_chat_template(
        chats,
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
        processor_kwargs=padding,
    )
