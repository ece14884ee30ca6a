"""Download SmolLM2-360M-Instruct (Hugging Face, Apache-2.0) and write it as the GGUF file that llama-server loads.

Usage: convert.py TARGET. conda-forge's llama.cpp comes without its own converter.
"""

import json
import sys
import tempfile
from pathlib import Path

import gguf
import huggingface_hub
import ml_dtypes  # noqa: F401 - importing it teaches numpy the weights' bfloat16.
import safetensors

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
FILES = ("config.json", "tokenizer.json", "model.safetensors")


def describe(writer, config):
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])


def add_tokenizer(writer, tokenizer):
    by_id = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    control = {token["id"] for token in tokenizer["added_tokens"]}
    ids = range(len(by_id))
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_add_bos_token(False)
    writer.add_token_list([by_id[id] for id in ids])
    writer.add_token_types([gguf.TokenType.CONTROL if id in control else gguf.TokenType.NORMAL for id in ids])
    writer.add_token_merges(tokenizer["model"]["merges"])


def interleaved(matrix, heads):
    """Hugging Face keeps the two halves of each rotary pair apart within a head. llama.cpp has them side by side."""
    rows, columns = matrix.shape
    return matrix.reshape(heads, 2, rows // heads // 2, columns).transpose(0, 2, 1, 3).reshape(rows, columns)


def add_weights(writer, config, file):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    eight_bits = gguf.GGMLQuantizationType.Q8_0
    with safetensors.safe_open(file, "np") as weights:
        for key in weights.keys():  # noqa: SIM118 - it is no dict.
            name, tensor = (
                names.get_name(key, try_suffixes=[".weight"]),
                weights.get_tensor(key).astype("float32"),
            )
            if "q_proj" in key:
                tensor = interleaved(tensor, config["num_attention_heads"])
            if "k_proj" in key:
                tensor = interleaved(tensor, config["num_key_value_heads"])
            if tensor.ndim == 1:  # llama.cpp takes norms only in 32 bits.
                writer.add_tensor(name, tensor)
            else:
                writer.add_tensor(name, gguf.quantize(tensor, eight_bits), raw_dtype=eight_bits)


def main(target):
    with tempfile.TemporaryDirectory(dir=target.parent) as name:
        folder = Path(name)
        for file in FILES:
            huggingface_hub.hf_hub_download(MODEL, file, local_dir=folder)
        config = json.loads((folder / "config.json").read_bytes())
        writer = gguf.GGUFWriter(folder / "draft.gguf", "llama")
        describe(writer, config)
        add_tokenizer(writer, json.loads((folder / "tokenizer.json").read_bytes()))
        add_weights(writer, config, folder / "model.safetensors")
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        (folder / "draft.gguf").rename(target)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
