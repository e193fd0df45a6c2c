"""Text metrics from their usual libraries, over many pairs at once. They need the `text` extra."""

import warnings
from collections.abc import Sequence
from functools import cache, lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError, require

BERT_MODEL = "roberta-large"
SENTENCE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_BERT_PAIRS = 1_024  # whose embeddings are held at once
_BERT_BATCH = 32

Scores = NDArray[np.float64]


def require_text() -> None:
    """Raises now if the libraries are absent, before any long work that would need them later."""
    for module in ("bert_score", "nltk", "rouge_score", "sentence_transformers"):
        require(module, "text")


def rouge_l(references: Sequence[str], answers: Sequence[str]) -> Scores:
    """ROUGE-L F1 on Porter-stemmed words, as `rouge-score` gives it."""
    scorers, tokenize = require("rouge_score.rouge_scorer", "text"), require("rouge_score.tokenize", "text").tokenize
    stemmer = SimpleNamespace(stem=cache(require("nltk.stem.porter", "text").PorterStemmer().stem))
    scorer = scorers.RougeScorer(["rougeL"], tokenizer=SimpleNamespace(tokenize=lambda text: tokenize(text, stemmer)))
    return np.array([scorer.score(*pair)["rougeL"].fmeasure for pair in zip(references, answers, strict=True)], float)


def bleu(references: Sequence[str], answers: Sequence[str]) -> Scores:
    """NLTK's sentence BLEU on lower-cased white-space tokens, with smoothing method 1."""
    nltk = require("nltk.translate.bleu_score", "text")
    smoothing = nltk.SmoothingFunction().method1
    words = (
        (reference.lower().split(), answer.lower().split())
        for reference, answer in zip(references, answers, strict=True)
    )
    return np.array(
        [nltk.sentence_bleu([wanted], given, smoothing_function=smoothing) for wanted, given in words], float
    )


def bert_score(references: Sequence[str], answers: Sequence[str], model: str = BERT_MODEL) -> Scores:
    """BERTScore F1, rescaled with the English baseline of `model`. A pair with an empty text gets 0."""
    scores = np.zeros(len(answers))
    # Sorted, so that a reference which many items share is embedded once.
    rows = sorted(
        (at for at, answer in enumerate(answers) if answer.strip() and references[at].strip()),
        key=references.__getitem__,
    )
    for start in range(0, len(rows), _BERT_PAIRS):
        part = rows[start : start + _BERT_PAIRS]
        with warnings.catch_warnings(action="ignore"):
            found = _bert(model).score(
                [answers[at] for at in part], [references[at] for at in part], batch_size=_BERT_BATCH
            )
        scores[part] = found[2].numpy()
    return scores


def similarity(references: Sequence[str], answers: Sequence[str]) -> Scores:
    """The cosine of all-MiniLM-L6-v2 embeddings."""
    if not answers:
        return np.zeros(0)
    texts = {text: at for at, text in enumerate(dict.fromkeys([*references, *answers]))}
    vectors = _sentences().encode(list(texts), normalize_embeddings=True, show_progress_bar=False).astype(float)
    return (vectors[[texts[text] for text in references]] * vectors[[texts[text] for text in answers]]).sum(axis=1)


@lru_cache(maxsize=1)
def _bert(model: str) -> Any:
    library, transformers = require("bert_score", "text"), _quiet_transformers()
    try:
        scorer = library.BERTScorer(model_type=model, lang="en", rescale_with_baseline=True)
        scorer.baseline_vals  # noqa: B018 - raises now if the model has none
        if "roberta" in model and "xlm" not in model:
            # transformers 5 ignores the leading space that bert-score asks for, and that its baselines assume.
            scorer._tokenizer = transformers.AutoTokenizer.from_pretrained(model, add_prefix_space=True)
    except (KeyError, ValueError):
        raise InputError(f"bert-score has no English baseline for {model!r}. Use one such as {BERT_MODEL}.") from None
    return scorer


@cache
def _sentences() -> Any:
    _quiet_transformers()
    return require("sentence_transformers", "text").SentenceTransformer(SENTENCE_MODEL)


def _quiet_transformers() -> Any:
    transformers = require("transformers", "text")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers
