"""Saves a tiny Qwen2-VL with random weights and a byte tokenizer: `python tiny_qwen.py FOLDER`."""

import sys

import transformers
from tokenizers.pre_tokenizers import ByteLevel

FIRST_MARKER = 151_643  # ms-swift knows the markers by their numbers in Qwen's own vocabulary
MARKERS = [
    "endoftext", "im_start", "im_end", "object_ref_start", "object_ref_end", "box_start", "box_end", "quad_start",
    "quad_end", "vision_start", "vision_end", "vision_pad", "image_pad", "video_pad",
]  # fmt: skip
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for p in m.content %}{{ p.text or '<|vision_start|><|image_pad|><|vision_end|>' }}{% endfor %}{% endif %}"
    "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def main(folder):
    words = [*sorted(ByteLevel.alphabet()), *(f"unused{at}" for at in range(256, FIRST_MARKER))]
    vocabulary = {word: at for at, word in enumerate([*words, *(f"<|{name}|>" for name in MARKERS)])}
    tokenizer = transformers.Qwen2Tokenizer(vocab=vocabulary, merges=[])
    tokenizer.add_special_tokens(
        {"extra_special_tokens": [f"<|{name}|>" for name in MARKERS], "eos_token": "<|im_end|>"}
    )
    ids = {name: tokenizer.convert_tokens_to_ids(f"<|{name}|>") for name in MARKERS}
    text = {"vocab_size": len(tokenizer), "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    text |= {"num_attention_heads": 2, "num_key_value_heads": 1, "bos_token_id": None, "eos_token_id": ids["im_end"]}
    config = transformers.Qwen2VLConfig(
        text_config=text | {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 3, 3]}},
        vision_config={"depth": 1, "embed_dim": 16, "hidden_size": 32, "num_heads": 2},
        image_token_id=ids["image_pad"],
        video_token_id=ids["video_pad"],
        vision_start_token_id=ids["vision_start"],
        vision_end_token_id=ids["vision_end"],
    )
    transformers.set_seed(0)
    model = transformers.Qwen2VLForConditionalGeneration(config)
    model.lm_head.weight.data[list(ids.values())] = 0  # so that its likeliest token is never an image's placeholder
    model.save_pretrained(folder)
    images, videos = transformers.Qwen2VLImageProcessor(), transformers.Qwen2VLVideoProcessor()
    transformers.Qwen2VLProcessor(images, tokenizer, videos, chat_template=TEMPLATE).save_pretrained(folder)


if __name__ == "__main__":
    main(sys.argv[1])
