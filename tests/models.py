"""SmolVLM for tests: the real model with a small tile, and a tiny random one of its class."""

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


def save_processor(folder, side):
    from transformers import AutoProcessor

    edge = {"longest_edge": side}
    tile = {"size": edge, "max_image_size": edge, "image_seq_len": (side // 64) ** 2}
    AutoProcessor.from_pretrained(SMOLVLM, do_image_splitting=False, **tile).save_pretrained(folder)
    return folder


def save_tiny_model(folder):
    from transformers import AutoConfig, AutoModelForImageTextToText, GenerationConfig, set_seed

    config, small = AutoConfig.from_pretrained(SMOLVLM), {"hidden_size": 16, "intermediate_size": 16}
    config.text_config.update(small | {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 1})
    config.text_config.update({"head_dim": 8, "max_position_embeddings": 1024})
    config.vision_config.update(small | {"num_hidden_layers": 1, "num_attention_heads": 2})
    set_seed(0)
    model = AutoModelForImageTextToText.from_config(config, dtype="float32")
    model.generation_config = GenerationConfig(eos_token_id=GenerationConfig.from_pretrained(SMOLVLM).eos_token_id)
    model.save_pretrained(folder)
    return save_processor(folder, 128)
