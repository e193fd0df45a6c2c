"""A `transformers` model in this process, asked as a server would be."""

import base64
import io
import json
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from volgrid.chat.client import Progress
from volgrid.chat.processors import encode, load_processor, loading
from volgrid.chat.replies import Reply
from volgrid.chat.server import fingerprint
from volgrid.errors import InputError, require

T = TypeVar("T")
R = TypeVar("R")

_PROCESSOR_FILES = ("processor_config.json", "preprocessor_config.json")


@dataclass(frozen=True, slots=True)
class LocalModel:
    """A vision-language model or a PEFT adapter of one, by its name on the Hugging Face Hub or by its folder.

    `processor` is by default the model's own, or for an adapter without one its base model's. `options` go to
    `generate`. `device` is by default the accelerator, if there is one. No code that comes with a model is run.
    """

    model: str
    temperature: float = 0.0
    max_tokens: int = 2048
    options: Mapping[str, Any] = field(default_factory=dict)
    processor: str | None = None
    device: str | None = None
    url: ClassVar[str] = "local"

    def __post_init__(self) -> None:
        if not self.model or self.max_tokens < 1 or not self.temperature >= 0:
            raise InputError("Name the model, and give it at least 1 token and a temperature of 0 or more.")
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
    """Answers one request at a time. The model is loaded for the first, so a finished file costs nothing."""

    def __init__(self, model: LocalModel) -> None:
        self._torch, self._transformers = require("torch", "local"), require("transformers", "local")
        self.server, self.stopped = model, ""

    def __enter__(self) -> "LocalClient":
        return self

    def __exit__(self, *_: object) -> None:
        self.__dict__.pop("_loaded", None)

    def each(self, work: Callable[[T], R], jobs: Sequence[T], progress: Progress | None = None) -> list[R]:
        results = []
        for job in jobs:
            results.append(work(job))
            if progress:
                progress(len(results), len(jobs))
        return results

    def send(self, body: Mapping[str, Any]) -> Reply:
        (network, processor), start = self._loaded, time.monotonic()
        try:
            reply = self._generate(network, processor, [_with_pictures(message) for message in body["messages"]])
        except (ValueError, TypeError, self._torch.OutOfMemoryError) as error:
            reply = Reply(None, error=f"{self.server.model}: {str(error)[:500]}")
        reply.seconds = round(time.monotonic() - start, 3)
        return reply

    def _generate(self, network: Any, processor: Any, messages: list[dict[str, Any]]) -> Reply:
        inputs, heat = encode(processor, messages).to(network.device, network.dtype), self.server.temperature
        asked = inputs["input_ids"].shape[1]
        room = getattr(network.config.get_text_config(), "max_position_embeddings", None) or float("inf")
        if asked >= room:
            raise ValueError(f"the prompt takes {asked:,} tokens, and it reads {room:,}. Show fewer or smaller images.")
        sampling = {"do_sample": True, "temperature": heat} if heat else {"do_sample": False}
        settings = {"max_new_tokens": min(self.server.max_tokens, room - asked), **sampling, **self.server.options}
        settings = {name: value for name, value in settings.items() if value is not None}
        tokens = network.generate(**inputs, **settings)[0].tolist()
        said = tokens[0 if network.config.is_encoder_decoder else asked :]
        ends = network.generation_config.eos_token_id
        ended = said[-1] in (ends if isinstance(ends, list) else [ends])
        # Special tokens stay, since some families write their boxes with them.
        text = processor.decode(said[: len(said) - ended], skip_special_tokens=False).strip()
        cut = not ended and len(said) >= settings.get("max_new_tokens", 0)
        return Reply(text or None, "length" if cut else "stop", prompt_tokens=asked, completion_tokens=len(said))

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
