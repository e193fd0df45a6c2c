"""A `transformers` model in this process, asked as a server would be."""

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
from volgrid.asking.clients.server_client import Progress
from volgrid.errors import InputError, require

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
        object.__setattr__(self, "processor", self.processor and str(self.processor))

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
        self._torch, self._transformers = require("torch", "local"), require("transformers", "local")
        self.server, self.stopped = model, ""
        self._batcher = Batcher(self._answer, model.batch)

    def __enter__(self) -> "LocalClient":
        return self

    def __exit__(self, *_: object) -> None:
        self.__dict__.pop("_loaded", None)

    def each(self, work: Callable[[T], R], jobs: Sequence[T], progress: Progress | None = None) -> list[R]:
        return self._batcher.each(work, jobs, progress)

    def send(self, body: Mapping[str, Any]) -> Reply:
        return self._batcher.send([_with_pictures(message) for message in body["messages"]])

    def _answer(self, chats: list[Any]) -> list[Reply]:
        """A batch that fails is asked again one by one, so that only the request at fault fails."""
        (network, processor), start = self._loaded, time.monotonic()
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
        inputs, heat = encode(processor, chats).to(network.device, network.dtype), self.server.temperature
        asked = inputs["input_ids"].shape[1]
        room = getattr(network.config.get_text_config(), "max_position_embeddings", None) or float("inf")
        if asked >= room:
            raise ValueError(f"the prompt takes {asked:,} tokens, and it reads {room:,}. Show fewer or smaller images.")
        sampling = {"do_sample": True, "temperature": heat} if heat else {"do_sample": False}
        settings = {"max_new_tokens": min(self.server.max_tokens, room - asked), **sampling, **self.server.options}
        tokens = network.generate(**inputs, **{name: value for name, value in settings.items() if value is not None})
        ends = settings.get("eos_token_id", network.generation_config.eos_token_id)
        ends, replies = ends if isinstance(ends, list) else [ends], []
        lengths = inputs["attention_mask"].sum(1).tolist()
        for row, length in zip(
            tokens[:, 0 if network.config.is_encoder_decoder else asked :].tolist(), lengths, strict=True
        ):
            said = list(takewhile(lambda token: token not in ends, row))
            # Special tokens stay, since some families write their boxes with them.
            text = processor.decode(said, skip_special_tokens=False).strip()
            finish = "length" if len(said) == settings["max_new_tokens"] else "stop"
            replies.append(Reply(text or None, finish, None, None, length, min(len(said) + 1, len(row))))
        return replies

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        name, library = self.server.model, self._transformers
        device = self.server.device or self._torch.accelerator.current_accelerator(check_available=True) or "cpu"
        try:
            self._torch.empty(0, device=device)
        except (RuntimeError, AssertionError) as error:
            raise InputError(f"{device} is not a device of this machine. Give one such as cpu or cuda:0.") from error
        with loading(name, "a vision-language model or its adapter"):
            adapter = library.utils.find_adapter_config_file(name)
            base = json.loads(Path(adapter).read_bytes())["base_model_name_or_path"] if adapter else name
            dtype = "float32" if str(device) == "cpu" else "auto"  # most CPUs only emulate half precision
            network = library.AutoModelForImageTextToText.from_pretrained(base, dtype=dtype, trust_remote_code=False)
            if adapter:
                network = require("peft", "local").PeftModel.from_pretrained(network, name).merge_and_unload()
            network = network.to(device).eval()
            own = any(library.utils.has_file(name, file) for file in _PROCESSOR_FILES) if adapter else True
        return network, load_processor(self.server.processor or (name if own else base))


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
