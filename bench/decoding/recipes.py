"""Writes a Llama model's files: `python -m bench.decoding.recipes onnx|gguf FILE`.

Both hold the same weights, in f32.
"""

import sys
from pathlib import Path
from typing import Any

import gguf
import torch

from bench.decoding.files import REPOSITORY
from bench.zoo.exports import decoder, load


def write_onnx(model: Any, path: Path) -> None:
    decoder(model, model.config.num_key_value_heads, model.config.head_dim, path)


def write_gguf(model: Any, path: Path) -> None:
    """Without a vocabulary, since the benchmark feeds tokens."""
    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        weights = parameter.detach().numpy()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp turns neighbouring features, and transformers one from each half of a head.
            halves = weights.reshape(-1, 2, config.head_dim // 2, config.hidden_size)
            weights = halves.swapaxes(1, 2).reshape(weights.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    write = {"onnx": write_onnx, "gguf": write_gguf}[sys.argv[1]]
    write(load("LlamaForCausalLM", REPOSITORY, dtype=torch.float32), Path(sys.argv[2]))
