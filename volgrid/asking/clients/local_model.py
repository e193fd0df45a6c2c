"""A `transformers` model in this process, asked as a server would be.

An adapter without a processor gets its base model's. Special tokens stay in the answer, since some families write boxes
with them. If the model's folder has changed, the answers file is not resumed.
"""

import base64
import io
import json
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from volgrid.asking.clients.batcher import Batcher
from volgrid.asking.clients.processors import encode, load_processor, loading
from volgrid.asking.clients.replies import Reply
from volgrid.asking.clients.server import fingerprint
from volgrid.errors import InputError, require
from volgrid.progress import Advance

T = TypeVar("T")
R = TypeVar("R")

_PROCESSOR_FILES = ("processor_config.json", "preprocessor_config.json")


@dataclass(frozen=True, slots=True)
class LocalModel:
    """A vision-language model or a PEFT adapter of one, by its name on the Hugging Face Hub or by its folder.

    `processor` is by default the model's own, or for an adapter without one its base model's. `options` go to
    `generate`. `device` is by default the accelerator, if there is one. `batch` requests are answered together.
    No code that comes with a model is run.
    """

    model: str
    temperature: float = 0.0
    max_tokens: int = 2048
    options: Mapping[str, Any] = field(default_factory=dict)
    processor: str | None = None
    device: str | None = None
    batch: int = 1
    url: ClassVar[str] = "local"

    def __post_init__(self) -> None:
        if not self.model or min(self.max_tokens, self.batch) < 1 or not self.temperature >= 0:
            raise InputError(
                "Name the model. Its tokens and its batch must be positive, and its temperature 0 or more."
            )
        object.__setattr__(self, "model", str(self.model))
        if self.processor:
            object.__setattr__(self, "processor", str(self.processor))

    def settings(self) -> dict[str, Any]:
        """All that decides an answer but its messages. `files` tells a folder from what it held before."""
        folders = [Path(name) for name in (self.model, self.processor) if name and Path(name).is_dir()]
        files = {str(file): file.stat() for folder in folders for file in folder.iterdir() if _is_read(file)}
        stamps = {name: (stat.st_size, stat.st_mtime_ns) for name, stat in files.items()}
        body = {"model": self.model, "temperature": self.temperature, "max_tokens": self.max_tokens, **self.options}
        body |= {"processor": self.processor, "files": fingerprint(stamps)[:16] if stamps else None}
        return {name: value for name, value in body.items() if value is not None}


def _is_read(file: Path) -> bool:
    return file.suffix in (".safetensors", ".bin", ".jinja") or file.name.endswith("config.json")


class LocalClient:
    """The model is loaded for the first request, so a finished file costs nothing."""

    def __init__(self, model: LocalModel) -> None:
        self._torch = require("torch", "local")
        self._transformers = require("transformers", "local")
        self.server = model
        self.stopped = ""
        self._batcher = Batcher(self._answer, model.batch)

    def __enter__(self) -> "LocalClient":
        return self

    def __exit__(self, *_: object) -> None:
        self.__dict__.pop("_loaded", None)

    def each(self, work: Callable[[T], R], jobs: Sequence[T], advance: Advance | None = None) -> list[R]:
        return self._batcher.each(work, jobs, advance)

    def send(self, body: Mapping[str, Any]) -> Reply:
        return self._batcher.send([_with_pictures(message) for message in body["messages"]])

    def _answer(self, chats: list[Any]) -> list[Reply]:
        """A batch that fails is asked again one by one, so that only the request at fault fails."""
        network, processor = self._loaded
        start = time.monotonic()
        try:
            replies = self._generate(network, processor, chats)
        except (ValueError, TypeError, self._torch.OutOfMemoryError) as error:
            replies = [Reply(None, error=f"{self.server.model}: {str(error)[:500]}")]
        if len(replies) < len(chats):
            return [reply for chat in chats for reply in self._answer([chat])]
        for reply in replies:
            reply.seconds = round((time.monotonic() - start) / len(replies), 3)
        return replies

    def _generate(self, network: Any, processor: Any, chats: list[Any]) -> list[Reply]:
        inputs = encode(processor, chats).to(network.device, network.dtype)
        prompt_length = inputs["input_ids"].shape[1]
        settings = self._generation_settings(network, prompt_length)
        tokens = network.generate(**inputs, **{name: value for name, value in settings.items() if value is not None})
        if not network.config.is_encoder_decoder:
            tokens = tokens[:, prompt_length:]
        ends = settings.get("eos_token_id", network.generation_config.eos_token_id)
        if not isinstance(ends, list):
            ends = [ends]

        replies = []
        for row, prompt_tokens in zip(tokens.tolist(), inputs["attention_mask"].sum(1).tolist(), strict=True):
            said = list(takewhile(lambda token: token not in ends, row))
            # Special tokens stay, since some families write their boxes with them.
            text = processor.decode(said, skip_special_tokens=False).strip()
            finish = "length" if len(said) == settings["max_new_tokens"] else "stop"
            with_end = min(len(said) + 1, len(row))
            replies.append(Reply(text or None, finish, prompt_tokens=prompt_tokens, completion_tokens=with_end))
        return replies

    def _generation_settings(self, network: Any, prompt_length: int) -> dict[str, Any]:
        room = getattr(network.config.get_text_config(), "max_position_embeddings", None) or float("inf")
        if prompt_length >= room:
            raise ValueError(
                f"the prompt takes {prompt_length:,} tokens, and it reads {room:,}. Show fewer or smaller images."
            )
        temperature = self.server.temperature
        sampling = {"do_sample": True, "temperature": temperature} if temperature else {"do_sample": False}
        return {"max_new_tokens": min(self.server.max_tokens, room - prompt_length), **sampling, **self.server.options}

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        """The network and its processor."""
        name = self.server.model
        transformers = self._transformers
        device = self._device()
        dtype = "float32" if str(device) == "cpu" else "auto"  # most CPUs only emulate half precision
        processor = name
        with loading(name, "a vision-language model or its adapter"):
            adapter = transformers.utils.find_adapter_config_file(name)
            base = json.loads(Path(adapter).read_bytes())["base_model_name_or_path"] if adapter else name
            network = transformers.AutoModelForImageTextToText.from_pretrained(
                base, dtype=dtype, trust_remote_code=False
            )
            if adapter:
                network = require("peft", "local").PeftModel.from_pretrained(network, name).merge_and_unload()
                if not any(transformers.utils.has_file(name, file) for file in _PROCESSOR_FILES):
                    processor = base
            network = network.to(device).eval()
        return network, load_processor(self.server.processor or processor)

    def _device(self) -> Any:
        device = self.server.device or self._torch.accelerator.current_accelerator(check_available=True) or "cpu"
        try:
            self._torch.empty(0, device=device)
        except (RuntimeError, AssertionError) as error:
            raise InputError(f"{device} is not a device of this machine. Give one such as cpu or cuda:0.") from error
        return device


def _with_pictures(message: Mapping[str, Any]) -> dict[str, Any]:
    """A message in OpenAI's form, in that of `transformers`."""
    from PIL import Image

    def part(given: dict[str, Any]) -> dict[str, Any]:
        if given["type"] == "text":
            return given
        data = base64.b64decode(given["image_url"]["url"].partition(",")[2])
        return {"type": "image", "image": Image.open(io.BytesIO(data)).convert("RGB")}

    content = message["content"]
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return {"role": message["role"], "content": list(map(part, parts))}
