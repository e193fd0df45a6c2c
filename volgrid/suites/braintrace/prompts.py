"""volgrid's wording. The benchmark's own can be given with `--prompts`."""

PROMPTS = {
    "system": (
        "Act as a neuroradiologist reading brain MRI. Report only what the images support, and invent no finding."
    ),
    "closed": "$details\n\n$question\n\n$options\n\nBegin your reply with the letter of one option.",
    "open": "$details\n\n$question\n\nReply in two to five sentences.",
    "visit": "Visit $visit:",
    "judge": """\
Grade one answer about a brain MRI against a reference and a rubric. You do not see the images.
- List the facts that the reference requires, taking them from the reference alone, and say whether each is met.
- Give one result for every rubric slot, under the slot's own name.
- Grade the answer's final conclusion, not its deliberation. A true paraphrase meets a criterion; wording so general \
that it would fit any case does not. A change must name what changed and in which direction.
- A swapped side, site or sequence is a critical error. So is anything under the rejection criteria. The types are: \
wrong_anatomy, wrong_laterality, wrong_direction, wrong_timepoint, wrong_modality_reading, wrong_temporal_phase, \
wrong_severity, wrong_diagnosis, hallucinated_landmark and other.
- List the claims that matter and that the reference does not support.
- The answer is not clinically acceptable if it lacks a required fact or a vital slot, makes a critical error, or \
makes an unsupported claim that matters.""",
}
