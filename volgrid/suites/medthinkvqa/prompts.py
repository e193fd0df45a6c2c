"""volgrid's wording: the benchmark publishes no question prompt. Others can be given with `--prompts`."""

PROMPTS = {
    "question": """\
Choose the diagnosis for this case.

Clinical history: $history
$hints
Options:
$options

Reply with one JSON object that has these keys, in this order:
"step1_per_image_findings": a list with the findings of each image, one entry an image, in the order given;
"step2_integrated_summary": what the images show together;
"step3_differential_reasoning": why the other options are less likely;
"answer": the letter of your choice.$more""",
    "captions": "An expert's findings for each image:\n$captions",
    "summary": "An expert's summary of the imaging: $summary",
    "write_captions": (
        "Clinical history: $history\n\nWrite the findings of each of these images as a numbered list, one entry an "
        "image, in the order given. Name no diagnosis."
    ),
    "write_summary": (
        "Clinical history: $history\n\nSummarise in one paragraph what these images show together. Name no diagnosis."
    ),
    "own_captions": "Your own findings for each image:\n$captions",
    "own_summary": "Your own summary of the imaging: $summary",
    "discussion": (
        'Add the key "discussion": a teaching discussion of the case, under the headings Background, Clinical '
        "Perspective, Imaging Perspective, Clinical Significance, Outcome and Take Home Message."
    ),
    "split": (
        "Split the explanation into 1 to 15 steps of one sentence each, in its order. Keep an observation, its "
        "interpretation and the judgement out of an option in separate steps. Add no fact. The rest is only context."
    ),
    "judge": """\
Check each numbered step of a model's reasoning against the experts' account of the case. You do not see the images.
Give one verdict for each step, in order. Be lenient: a step is factual if the account states it, implies it, or makes \
it medically reasonable. A step is critical if the diagnosis depends on it. Explain in under 300 characters.
Give a step that is not factual one or more error types: "Image Understanding Err" if it misreads or invents what an \
image shows; "Reasoning Err" if it does not follow from what came before; "Medical Knowledge Err" if it states a false \
medical fact; "Clinical Scenario Err" if it misreads the history.""",
    "judge_discussion": """\
Assess a model's teaching discussion of a case against the experts' account. You do not see the images.
For each section that it has, count its sentences and how many of them are correct.
Then rate its teaching value on each dimension: 0 if it is absent or wrong, 1 if it is partly covered or generic, 2 if \
it is right and particular to this disease.""",
    "judge_leak": (
        "Decide whether a clinical history gives away any of the diagnoses offered. Level 3: it names one. Level 2: it "
        "uses a synonym, acronym or eponym of one. Level 1: it mentions one as suspected or as past. Signs that merely "
        "suggest a diagnosis are no leak. List the letters leaked, and give the highest level, or 0."
    ),
}
