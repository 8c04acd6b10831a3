"""Converts SmolLM2's weights to 8-bit GGUF without PyTorch. Usage: to_gguf.py WEIGHTS_DIR OUTPUT"""

import json
import sys
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (importing it gives NumPy bfloat16)
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

Config = dict[str, Any]
QUANTIZATION = gguf.GGMLQuantizationType.Q8_0


def write_shape(writer: gguf.GGUFWriter, config: Config) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    for add, key in [
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
        (writer.add_rope_freq_base, "rope_theta"),
        (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
    ]:
        add(config[key])


def write_tokenizer(writer: gguf.GGUFWriter, source: Path) -> None:
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    ids: dict[str, int] = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.__getitem__)
    control = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in control else gguf.TokenType.NORMAL for token in tokens])
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer)
    writer.add_add_bos_token(False)


def interleave(weights: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """The source keeps the two halves of each rotary pair apart; llama.cpp wants them side by side."""
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)


def write_tensors(writer: gguf.GGUFWriter, source: Path, config: Config) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotary_heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    with safe_open(source / "model.safetensors", "np") as tensors:
        keys = tensors.keys()
        for done, key in enumerate(keys, start=1):
            weights = tensors.get_tensor(key).astype(np.float32)
            if heads := rotary_heads.get(key.split(".")[-2]):
                weights = interleave(weights, heads)
            name = names.get_name(key, try_suffixes=(".weight",))
            if name is None:
                sys.exit(f"llama.cpp has no tensor for {key}")
            if weights.ndim == 1:
                writer.add_tensor(name, weights)
            else:
                writer.add_tensor(name, gguf.quants.quantize(weights, QUANTIZATION), raw_dtype=QUANTIZATION)
            if sys.stderr.isatty():
                print(f"\r{done} of {len(keys)} tensors", end="\n" if done == len(keys) else "", file=sys.stderr)


def convert(source: Path, output: Path) -> None:
    config: Config = json.loads((source / "config.json").read_bytes())
    writer = gguf.GGUFWriter(output, "llama")
    write_shape(writer, config)
    write_tokenizer(writer, source)
    write_tensors(writer, source, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    convert(Path(sys.argv[1]), Path(sys.argv[2]))
