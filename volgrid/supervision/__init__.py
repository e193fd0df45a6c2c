"""Questions and training records made from a store's annotations; see docs/questions.md and docs/fine-tuning.md."""

from volgrid.supervision.checking import check_questions
from volgrid.supervision.questions import write_questions
from volgrid.supervision.sft import write_sft

__all__ = ["check_questions", "write_questions", "write_sft"]
