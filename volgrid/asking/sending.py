"""Sends a suite's questions to a model, and keeps its answers. A resumed run asks the failed items last."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from volgrid.answers.convention import writes_special_tokens
from volgrid.answers.status import visible
from volgrid.asking import LocalModel, PythonModel, Server
from volgrid.asking.askable import Askable
from volgrid.asking.clients.local_model import LocalClient
from volgrid.asking.clients.mask_answers import MaskAnswer, unpacked
from volgrid.asking.clients.python_model import NO_WORDS, PythonClient
from volgrid.asking.clients.replies import Reply
from volgrid.asking.clients.server import fingerprint
from volgrid.asking.clients.server_client import ServerClient
from volgrid.asking.turns import Inquiry, Turn
from volgrid.errors import InputError, VolgridError
from volgrid.formats.journal import Journal, open_journal, read_journal
from volgrid.geometry import View
from volgrid.progress import Advance

# vLLM strips special tokens from a reply unless it is asked not to, and then puts spaces between them.
_KEEP_SPECIAL_TOKENS = {"skip_special_tokens": False, "spaces_between_special_tokens": False}
_TOKENS_AT_RISK = (
    "The server rejects skip_special_tokens=false, and this dialect's boxes are special tokens. If the answers have no "
    "boxes, the server has stripped them: set it to keep special tokens, or use --local."
)

AnyClient = ServerClient | LocalClient | PythonClient


@dataclass(frozen=True, slots=True)
class AskOutcome:
    """What `ask` did. `counts` has the requests `answered` now, `kept` from before and `failed`, and the tokens."""

    path: Path
    counts: dict[str, int]
    failures: list[str]
    notes: list[str] = field(default_factory=list)

    def masks(self) -> Iterator[MaskAnswer]:
        """Each answer in the file that a callable gave as masks."""
        for answer in read_journal(self.path, _AnswerRecord):
            if answer.masks is not None:
                view = View.from_dict(answer.view)
                yield MaskAnswer(answer.item_id, answer.scan, view, unpacked(answer.masks, view))


class _AnswerRecord(Reply, kw_only=True):
    item_id: str
    step_id: str | None = None
    model: str
    request: str
    time: str
    settings: dict[str, Any]
    view: dict[str, Any] | None = None
    scan: str | None = None
    """The key of the scan that its `masks` lie on."""
    evidence: list[dict[str, Any]] = msgspec.field(default_factory=list)


def ask_items(
    suite: Askable,
    inquiry: Inquiry,
    questions: Sequence[Any],
    out: Path,
    server: Server | LocalModel | PythonModel,
    advance: Advance | None,
) -> AskOutcome:
    settings = {
        "suite": suite.name,
        "protocol": inquiry.protocol,
        "dialect": inquiry.dialect.name if inquiry.dialect else None,
        "ablations": sorted(inquiry.ablations),
        "max_images": inquiry.max_images,
        "request": msgspec.json.decode(msgspec.json.encode(server.settings())),
    }
    if inquiry.volumes is not None:
        settings["volumes"] = str(inquiry.volumes)
    client = _client(server, inquiry)
    with client, open_journal(out, _AnswerRecord) as journal:
        sender = _Sender(suite, inquiry, settings, client, journal)
        try:
            outcomes = client.each(sender.ask, sender.failed_last(questions), advance)
        finally:
            sender.tidy([question.item_id for question in questions])

    counts = Counter[str]()
    failures = []
    for item_counts, item_failures in outcomes:
        counts += item_counts
        failures += item_failures
    if client.stopped:  # its reason stands for all of the server's failures
        failures = [client.stopped, *(one for one in failures if client.server.url not in one)]
    notes = [_TOKENS_AT_RISK] if isinstance(client, ServerClient) and client.rejects_extensions else []
    if counts[NO_WORDS]:
        notes.append(f"{counts[NO_WORDS]:,} questions ask for words, and got boxes or masks. They count as unanswered.")
    return AskOutcome(out, dict(counts), failures, notes)


def _client(server: Server | LocalModel | PythonModel, inquiry: Inquiry) -> AnyClient:
    if isinstance(server, PythonModel):
        return PythonClient(server)
    if isinstance(server, LocalModel):
        return LocalClient(server)
    if inquiry.dialect is None or not writes_special_tokens(inquiry.dialect) or "skip_special_tokens" in server.options:
        return ServerClient(server)
    return ServerClient(
        server, {name: value for name, value in _KEEP_SPECIAL_TOKENS.items() if name not in server.options}
    )


class _Sender:
    def __init__(
        self, suite: Askable, inquiry: Inquiry, settings: dict[str, Any], client: AnyClient, journal: Journal
    ) -> None:
        self._suite = suite
        self._inquiry = inquiry
        self._settings = settings
        self._client = client
        self._journal = journal
        self._answers: dict[tuple[str, str | None], _AnswerRecord] = {
            (one.item_id, one.step_id): one for one in journal.records
        }
        for answer in self._answers.values():
            if not answer.error:
                self._require_same_settings(answer)

    def _require_same_settings(self, answer: _AnswerRecord) -> None:
        for name, value in self._settings.items():
            earlier = answer.settings.get(name)
            if earlier != value:
                raise InputError(
                    f"{self._journal.path} holds answers with another {name} setting: {earlier}. Give the same "
                    "settings to resume, or another --out."
                )

    def failed_last(self, questions: Sequence[Any]) -> list[Any]:
        """So that the items whose failures stopped one run do not stop the next before it gets further."""
        failed = {answer.item_id for answer in self._answers.values() if answer.error}
        return sorted(questions, key=lambda question: question.item_id in failed)

    def ask(self, item: Any) -> tuple[Counter[str], list[str]]:
        """Sends one item's requests. Gives their counts, and a message for each that failed."""
        if self._client.stopped:
            return Counter(items_not_reached=1), []
        try:
            turns = list(self._suite.show(item, self._inquiry))
            for turn in turns:
                _check_count(turn, self._inquiry.max_images)
                if turn.prompt.volumes and not isinstance(self._client, PythonClient):
                    raise InputError("It shows a whole volume, which only a Python callable takes. Use volgrid.ask.")
        except (VolgridError, OSError) as error:
            return Counter(failed=1), [f"{item.item_id}: {error}"]
        counts = Counter[str]()
        failures = []
        while turns:
            turn = turns.pop(0)
            counts.update(turn.counts)
            if error_text := self._send(item.item_id, turn, counts):
                failures.append(f"{item.item_id}: {error_text}")
            elif turn.then:
                reply, _ = visible(self._answers[item.item_id, turn.step_id].output)
                turns.insert(0, turn.then(reply))
        return counts, failures

    def _send(self, item_id: str, turn: Turn, counts: Counter[str]) -> str | None:
        body = self._settings["request"] | {"messages": turn.prompt.messages()}
        extensions = self._client.extensions if isinstance(self._client, ServerClient) else {}
        request = fingerprint({**body, **extensions})
        earlier = self._answers.get((item_id, turn.step_id))
        has_answer = earlier is not None and not earlier.error
        resume = not isinstance(self._client, PythonClient) or self._client.server.resume
        if resume and earlier and has_answer and earlier.request == request:
            counts["kept"] += 1
            return None
        reply = self._client.call(turn) if isinstance(self._client, PythonClient) else self._client.send(body)
        answer = _AnswerRecord(
            **msgspec.structs.asdict(reply),
            item_id=item_id,
            step_id=turn.step_id,
            model=self._client.server.model,
            request=request,
            time=datetime.now(UTC).isoformat(timespec="seconds"),
            settings=self._settings | {"server": self._client.server.url},
            view=turn.view.to_dict() if turn.view else None,
            scan=turn.key if reply.masks else None,
            evidence=[one.to_dict() for one in turn.evidence],
        )
        if not (reply.error and has_answer):  # an outage never costs an answer
            self._journal.add(answer)
            self._answers[item_id, turn.step_id] = answer
        counts["failed" if reply.error else "answered"] += 1
        counts[NO_WORDS] += reply.finish_reason == NO_WORDS
        counts["cut_off"] += reply.finish_reason == "length"
        counts.update(prompt_tokens=reply.prompt_tokens or 0, completion_tokens=reply.completion_tokens or 0)
        return reply.error

    def tidy(self, order: list[str]) -> None:
        """One record for each request, in the items' order."""
        place = {item_id: at for at, item_id in enumerate(order)}
        if self._answers:
            self._journal.replace(sorted(self._answers.values(), key=lambda one: place.get(one.item_id, len(place))))


def _check_count(turn: Turn, most: int | None) -> None:
    count = len(turn.prompt.images)
    if most is not None and count > most:
        raise InputError(f"It has {count} images, more than --max-images {most}, and none is dropped. Raise the limit.")
