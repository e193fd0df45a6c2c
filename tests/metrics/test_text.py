"""Many pairs at once, against each library called on one pair."""

import bert_score
import pytest
from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu
from rouge_score.rouge_scorer import RougeScorer
from sentence_transformers import SentenceTransformer, util

from volgrid import InputError
from volgrid.metrics import text

pytestmark = pytest.mark.torch

REFERENCES = [
    "A tear of the medial meniscus is seen.",
    "No acute findings.",
    "No acute findings.",
    "Enlarged ventricles; edema.",
]
ANSWERS = [
    "The meniscus is torn medially, with tearing.",
    "No acute findings.",
    "Effusion, 3 mm – größer",
    "ventricles enlarge " * 9,
]
PAIRS = list(zip(REFERENCES, ANSWERS, strict=True))


def test_rouge_and_bleu():
    scorer, smoothing = RougeScorer(["rougeL"], use_stemmer=True), SmoothingFunction().method1
    assert text.rouge_l(REFERENCES, ANSWERS).tolist() == [scorer.score(*pair)["rougeL"].fmeasure for pair in PAIRS]
    expected = [
        sentence_bleu([one.lower().split()], other.lower().split(), smoothing_function=smoothing)
        for one, other in PAIRS
    ]
    assert text.bleu(REFERENCES, ANSWERS).tolist() == expected


def test_bert_score():
    model = "distilbert-base-uncased"
    peer = bert_score.BERTScorer(model_type=model, lang="en", rescale_with_baseline=True)
    expected = [peer.score([answer], [reference])[2].item() for reference, answer in PAIRS]
    assert text.bert_score([*REFERENCES, "x", ""], [*ANSWERS, " ", "x"], model) == pytest.approx(
        [*expected, 0, 0], abs=1e-4
    )
    with pytest.raises(InputError, match="no English baseline"):
        text.bert_score(["x"], ["x"], "no-such-model")


def test_roberta_sees_the_leading_space_that_its_baseline_assumes():
    tokenizer = text._bert("roberta-base")._tokenizer
    assert tokenizer.convert_ids_to_tokens(bert_score.utils.sent_encode(tokenizer, "tear"))[1] == "Ġtear"


def test_similarity():
    peer = SentenceTransformer(text.SENTENCE_MODEL)
    expected = [util.cos_sim(*map(peer.encode, pair)).item() for pair in PAIRS]
    assert text.similarity(REFERENCES, ANSWERS) == pytest.approx(expected, abs=1e-5)
