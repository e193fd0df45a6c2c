"""volgrid's wording. The benchmark's own can be given with `--prompts`."""

PROMPTS = {
    "system": "You are reading MRI. Answer from the images alone.",
    "frame": "Frame $number:",
    "question": "$question\n$options\n$form",
    "closed_ended": "Begin your reply with the answer itself.",
    "single_choice": "Begin your reply with the letter of one option.",
    "multiple_choice": "Begin your reply with the letters of all the options that apply, as in (A), (C).",
    "localization": (
        "Each image is $width×$height pixels. Write a box for each finding asked about, or say that there is no "
        "finding. A box is written like this:\n$example"
    ),
    "judge": (
        "Rate an answer about an MRI against the reference, from 1 to 10, on each of accuracy, relevance and "
        "helpfulness. You do not see the images, so take the reference as the truth."
    ),
}
