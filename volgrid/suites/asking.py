"""From a file of items to a file of a model's answers, for any suite."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from volgrid.answers import Dialect, get_dialect
from volgrid.chat import Picture, Server
from volgrid.chat.client import Client, Reply
from volgrid.chat.server import fingerprint
from volgrid.errors import InputError, VolgridError
from volgrid.formats.journal import Journal, open_journal
from volgrid.suites.registry import choose_suite, refuse_unused
from volgrid.suites.showing import Inquiry, Turn
from volgrid.suites.suite import Suite, checked_protocol
from volgrid.suites.wording import Wording

_GIVE_UP_AFTER = 25  # items without evidence, while none has had any


@dataclass(frozen=True, slots=True)
class Asked:
    """What `ask` did. `counts` has the requests `answered` now, `kept` from before and `failed`, and the tokens."""

    path: Path
    counts: dict[str, int]
    failures: list[str]


class _Answer(Reply, kw_only=True):
    item_id: str
    step_id: str | None = None
    model: str
    request: str
    time: str
    settings: dict[str, Any]
    view: dict[str, Any] | None = None
    evidence: list[dict[str, Any]] = msgspec.field(default_factory=list)


def ask(
    items: Path | str,
    out: Path | str,
    server: Server,
    *,
    suite: str | Suite | None = None,
    store: Path | str | None = None,
    images: Path | str | None = None,
    protocol: str | None = None,
    dialect: str | Dialect | None = None,
    ablations: Sequence[str] = (),
    prompts: Path | str | None = None,
    max_images: int | None = None,
    limit: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Asked:
    """Ask a model a benchmark's items, and keep its answers in the JSON Lines file `out`, as `volgrid ask` does.

    Run again, it sends only the requests that failed, were never sent, or would now show the model something else.
    """
    if (out := Path(out)).suffix != ".jsonl":
        raise InputError(f"Answers are written as JSON Lines, so {out} must end in .jsonl.")
    chosen, inquiry = inquire(items, suite, store, images, protocol, dialect, ablations, prompts, max_images)
    questions = chosen.questions(inquiry)[:limit]
    settings = {
        "suite": chosen.name,
        "protocol": inquiry.protocol,
        "dialect": inquiry.dialect and inquiry.dialect.name,
        "ablations": sorted(inquiry.ablations),
        "max_images": max_images,
        "request": msgspec.json.decode(msgspec.json.encode(server.settings())),
    }
    with Client(server) as client, open_journal(out, _Answer) as journal:
        asking = _Asking(chosen, inquiry, settings, client, journal)
        try:
            outcomes = client.each(asking.ask, questions, progress)
        finally:
            asking.tidy([question.item_id for question in questions])
    counts = sum((counts for counts, _ in outcomes), Counter[str]())
    failures = [failure for _, failures in outcomes for failure in failures]
    return Asked(
        out,
        dict(counts),
        [client.stopped, *(one for one in failures if client.server.url not in one)] if client.stopped else failures,
    )


def inquire(
    items: Path | str,
    suite: str | Suite | None,
    store: Path | str | None,
    images: Path | str | None,
    protocol: str | None,
    dialect: str | Dialect | None,
    ablations: Sequence[str],
    prompts: Path | str | None,
    max_images: int | None,
) -> tuple[Suite, Inquiry]:
    chosen = choose_suite([Path(items)], suite)
    refuse_unused(chosen, dialect=dialect, store=store)
    if unknown := [name for name in ablations if name not in chosen.ablations]:
        raise InputError(
            f"{chosen.name} has no ablation {unknown[0]!r}. It has: {', '.join(chosen.ablations) or 'none'}."
        )
    if max_images is not None and max_images < 1:
        raise InputError(f"The most images in a request must be 1 or more, not {max_images}.")
    if images is not None and not Path(images).is_dir():
        raise InputError(f"{images} is not a folder. Give --images the folder that holds the image files.")
    inquiry = Inquiry(
        Path(items),
        Wording.load(chosen.prompts, prompts),
        None if store is None else str(store),
        None if images is None else Path(images),
        checked_protocol(protocol),
        None if dialect is None else get_dialect(dialect),
        frozenset(ablations),
        max_images,
    )
    if store is not None:
        inquiry.scans  # noqa: B018 - a wrong store is refused once, not item by item
    return chosen, inquiry


class _Asking:
    def __init__(
        self, suite: Suite, inquiry: Inquiry, settings: dict[str, Any], client: Client, journal: Journal
    ) -> None:
        self._suite, self._inquiry, self._settings, self._client, self._journal = (
            suite,
            inquiry,
            settings,
            client,
            journal,
        )
        self._answers: dict[tuple[str, str | None], _Answer] = {
            (one.item_id, one.step_id): one for one in journal.records
        }
        self._shown = self._unshown = 0
        for answer in self._answers.values():
            if not answer.error and (
                differ := [name for name in settings if answer.settings.get(name) != settings[name]]
            ):
                raise InputError(
                    f"{journal.path} holds answers with another {differ[0]} setting: "
                    f"{answer.settings.get(differ[0])}. Give the same settings to resume, or another --out."
                )

    def ask(self, item: Any) -> tuple[Counter[str], list[str]]:
        counts, failures = Counter[str](), list[str]()
        if self._client.stopped:
            return Counter(items_not_reached=1), []
        try:
            turns = list(self._suite.show(item, self._inquiry))
            for turn in turns:
                _check_count(turn, self._inquiry.max_images)
        except VolgridError as error:
            self._unshown += 1
            if self._unshown >= _GIVE_UP_AFTER and not self._shown:
                self._client.stopped = f"The first {_GIVE_UP_AFTER} items could not be shown, so the rest were left."
            return Counter(failed=1), [f"{item.item_id}: {error}"]
        self._shown += 1
        for turn in turns:
            counts.update(turn.counts)
            if error_text := self._send(item.item_id, turn, counts):
                failures.append(f"{item.item_id}: {error_text}")
        return counts, failures

    def _send(self, item_id: str, turn: Turn, counts: Counter[str]) -> str | None:
        body = self._client.server.settings() | {"messages": turn.prompt.messages()}
        request, earlier = fingerprint(body), self._answers.get((item_id, turn.step_id))
        if earlier and earlier.request == request and not earlier.error:
            counts["kept"] += 1
            return None
        reply = self._client.send(body)
        answer = _Answer(
            **msgspec.structs.asdict(reply),
            item_id=item_id,
            step_id=turn.step_id,
            model=self._client.server.model,
            request=request,
            time=datetime.now(UTC).isoformat(timespec="seconds"),
            settings=self._settings | {"server": self._client.server.url},
            view=turn.view.to_dict() if turn.view else None,
            evidence=[one.to_dict() for one in turn.evidence],
        )
        if not (reply.error and earlier and not earlier.error):  # an outage never costs an answer
            self._journal.add(answer)
            self._answers[item_id, turn.step_id] = answer
        counts["failed" if reply.error else "answered"] += 1
        counts["cut_off"] += reply.finish_reason == "length"
        counts.update(prompt_tokens=reply.prompt_tokens or 0, completion_tokens=reply.completion_tokens or 0)
        return reply.error

    def tidy(self, order: list[str]) -> None:
        """One record for each request, in the items' order."""
        place = {item_id: at for at, item_id in enumerate(order)}
        if self._answers:
            self._journal.replace(sorted(self._answers.values(), key=lambda one: place.get(one.item_id, len(place))))


def _check_count(turn: Turn, most: int | None) -> None:
    count = sum(isinstance(part, Picture) for part in turn.prompt.parts)
    if most is not None and count > most:
        raise InputError(f"It has {count} images, more than --max-images {most}, and none is dropped. Raise the limit.")
