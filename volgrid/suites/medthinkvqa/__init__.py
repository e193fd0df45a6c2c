"""MedThinkVQA (arXiv 2604.16506): a diagnosis from a history and several images, reasoned in three steps.

Rules marked "ours" are volgrid's. Of repeated titles the last counts.

`published`, the default for a submission, takes a lone option letter or an option's whole text, after the benchmark's
clean-up of `<think>` and `<answer>` tags. Of the ways of reading an answer in its code, only that one never gives a
wrong letter. `corrected` (ours) uses volgrid's rules for closed answers.

`findings_rouge_l` is the stemmed ROUGE-L F1 against each shown image's caption, by position, averaged in the case.
`summary_rouge_l` is the same against `IMAGING_FINDINGS`. Both need the `text` extra. With `--judge`, `step_accuracy` is
the share of factual reasoning steps, `discussion_correctness` the share of correct sentences, averaged over sections,
and `discussion_teaching` five dimensions at 0 to 2 each, over 10. The averages and the levels are ours.

If any case gives findings or a summary, one that does not scores 0 on them. Replies to `volgrid ask` that give a letter
and no step are counted. volgrid does not compute RadCliQ: put its values in a `radcliq` column, and their mean and
interval are reported. A discussion is read from `prediction_discussion`.

What the model gets under each ablation, all of which are ours:
- `images-20`, `-40`, `-60`, `-80`: that share of the images, rounded up. The case's title seeds the choice, and a
  larger share includes the images of every smaller one.
- `no-images`, `options-only`: no images; and no history either.
- `caption-hints`, `summary-hint`: the experts' captions, or their summary, as well.
- `own-captions`, `own-summary`: its own findings for each image, or its own summary, as well. It writes each in an
  earlier request, from the history and all the images, without the options.
- `with-discussion`: a request for a teaching discussion too.

Ablations combine: `no-images` with `own-summary` answers from the model's text alone. Its own hints are kept in the
answers file, with the ablation as their `step_id`, and are not scored. `ask` counts `empty_hints` and those `cut_off`.

Prompts: `question` (`$history`, `$hints`, `$options`, `$more`), `captions` (`$captions`), `summary` (`$summary`),
`write_captions` and `write_summary` (`$history`), `own_captions` (`$captions`), `own_summary` (`$summary`),
`discussion`, `split`, `judge`, `judge_discussion` and `judge_leak`.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from volgrid.asking.protocols import CORRECTED, PUBLISHED
from volgrid.asking.turns import Inquiry, Turn
from volgrid.metrics.intervals import summarise
from volgrid.metrics.scores import Score
from volgrid.runs.display import number, percent
from volgrid.runs.reviews import count_changes
from volgrid.scoring.item_suite import ItemSuite
from volgrid.scoring.marking import unread_status
from volgrid.scoring.options import flag
from volgrid.scoring.suite import Request
from volgrid.scoring.summary import add_agreement, add_disagreement, add_table
from volgrid.suites.medthinkvqa import cases, discussion, overlap, people, replies, showing, steps
from volgrid.suites.medthinkvqa.prompts import PROMPTS

_TEST_CASES = 720
_SAMPLE = 1_000  # of a published run's cases, read by the corrected rules too


@dataclass(frozen=True)
class MedThinkVqaOptions:
    step_labels: Path | None = flag(None, "People's labels of steps.", "FILE", Path)


class MedThinkVqa(ItemSuite):
    name = "medthinkvqa"
    shown = showing.MedThinkVqaItem
    prompts = PROMPTS
    ablations = showing.ABLATIONS
    options = MedThinkVqaOptions
    takes = ("judge",)
    scores = {  # noqa: RUF012
        "correct": Score("Accuracy"),
        "findings_rouge_l": Score("Findings ROUGE-L"),
        "summary_rouge_l": Score("Summary ROUGE-L"),
        "step_accuracy": Score("Step accuracy"),
        "discussion_correctness": Score("Discussion correctness"),
        "discussion_teaching": Score("Discussion teaching"),
    }
    breakdowns = ("is_longitudinal", "images", "modalities", "icd_chapter")

    def recognises(self, columns: frozenset[str]) -> bool:
        return (
            columns >= {"clinical_history", "options"}
            or columns >= {"title", "prediction"}
            or "parsed_answer_letter" in columns
        )

    def load(self, request: Request, counts: Counter[str]) -> tuple[pl.DataFrame, pl.DataFrame]:
        """A submission holds its own references. With `--truth` those are ignored, and missing cases count."""
        submission = cases.open_table(request.answers)
        if request.truth is None and not submission.has("correct_answer"):
            return super().load(request, counts)
        table = cases.open_table(request.truth) if request.truth else submission
        if request.truth:
            table.ids("item_id")
        found = cases.read_cases(table, request.grouped_by).unique("item_id", keep="last", maintain_order=True)
        return found, cases.read_submission(submission)

    def choose_protocol(self, request: Request, answers: pl.DataFrame) -> str:
        return request.protocol or (PUBLISHED if answers["submitted"].any() else CORRECTED)

    def mark(self, items: pl.DataFrame, request: Request, counts: Counter[str]) -> pl.DataFrame:
        given, items = items, replies.with_parts(items, request.protocol == PUBLISHED)
        if request.protocol == PUBLISHED:
            step = len(items) // _SAMPLE + 1
            meant = replies.with_parts(given.gather_every(step), published=False)["prediction"]
            counts.update(
                sampled_correct=len(meant),
                differing_correct=int(meant.ne_missing(items["prediction"].gather_every(step)).sum()),
            )
        count_changes(items, matched := pl.col("prediction").eq_missing(pl.col("correct_answer")), counts)
        items = items.with_columns(
            unread_status(pl.col("prediction").is_null()), correct=pl.coalesce("person_correct", matched)
        )
        stepless = pl.all_horizontal(pl.col("findings", "summary", "rationale").is_null())
        counts["answers_without_reasoning_steps"] = len(
            items.filter(pl.col("prediction").is_not_null(), stepless)
        ) * bool(request.asked)
        counts["rationales_that_need_a_judge"] = (
            0
            if request.judge
            else len(items.filter(pl.col("rationale").is_not_null(), pl.col("explanation_steps_checks").is_null()))
        )
        items = discussion.mark(steps.mark(overlap.mark(items, counts), request), request)
        return items.drop("submitted", "discussion", "captions")

    def summarise(self, request: Request, items: pl.LazyFrame, summary: dict[str, Any]) -> None:
        add_disagreement(summary)
        if request.truth is None and summary["items"] != _TEST_CASES:
            summary["notes"].append(
                f"Accuracy is over this file's {summary['items']:,} cases, and the leaderboard's is over all "
                f"{_TEST_CASES}. Give the case file as --truth, so that missing cases count."
            )
        judged = (
            items.drop_nulls("explanation_steps_checks")
            .select("item_id", "question", "explanation_steps_checks")
            .collect()
        )
        if len(judged):
            _add_steps(judged, summary)
        if request.options.step_labels:
            summary["step_agreement"] = people.step_agreement(request.options.step_labels, judged)
            add_agreement(summary, "The judge against people, step by step", summary["step_agreement"])
        if len(given := items.select("item_id", "radcliq").drop_nulls().collect()):
            summary["radcliq"] = found = summarise(given.lazy(), ["radcliq"], [])[0]["radcliq"]
            add_table(
                summary,
                "RadCliQ, as given in the file",
                ["Mean", "95% low", "95% high", "Cases"],
                [[*(number(found[end]) for end in ("mean", "low", "high")), found["count"]]],
            )

    def questions(self, inquiry: Inquiry) -> Sequence[Any]:
        return self.as_shown(showing.shown_rows(inquiry), inquiry.items)

    def show(self, item: showing.MedThinkVqaItem, inquiry: Inquiry) -> Iterable[Turn]:
        return [showing.turn(item, inquiry)]


def _add_steps(judged: pl.DataFrame, summary: dict[str, Any]) -> None:
    checks = [
        one for text in judged["explanation_steps_checks"] for one in msgspec.json.decode(text, type=list[steps.Check])
    ]
    wrong = [check for check in checks if not check.is_factual]
    errors = {
        name: [check.is_critical for check in wrong if name in (check.error_types or ())] for name in steps.ERROR_TYPES
    }
    summary["steps"] = {
        "judged": len(checks),
        "not_factual": len(wrong),
        "critical": sum(check.is_critical for check in checks),
        "error_type_counts": {name: len(found) for name, found in errors.items()},
        "critical_error_type_counts": {name: sum(found) for name, found in errors.items()},
    }
    rows = [[name, len(found), percent(len(found) / len(wrong)), sum(found)] for name, found in errors.items() if wrong]
    add_table(
        summary,
        f"Errors in {len(wrong):,} of {len(checks):,} steps",
        ["Type", "Steps", "% of wrong steps", "Critical"],
        rows,
    )
