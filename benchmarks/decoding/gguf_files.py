"""A Hugging Face model of the Llama architecture as llama.cpp's files."""

import ctypes
import json
import os
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
from comparison.worker import Unfit

_QUANTISED = {"bf16": "MOSTLY_BF16", "int8": "MOSTLY_Q8_0", "int4": "MOSTLY_Q4_0"}


def write(original: Any, path: Path) -> None:
    """In f32."""
    model, config = original.model, original.model.config
    if config.model_type != "llama":
        raise Unfit(
            f"only the Llama architecture is written for llama.cpp, not {config.model_type}"
        )
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    _add_tokenizer(writer, original)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():  # a tied head is left out, as llama.cpp wants
        array = parameter.detach().numpy()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # Its rotary embedding pairs neighbours, where transformers pairs a head's two halves.
            halves = array.reshape(-1, 2, config.head_dim // 2, array.shape[1])
            array = halves.swapaxes(1, 2).reshape(array.shape)
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer: gguf.GGUFWriter, original: Any) -> None:
    """Only the start of a process uses it. Everything else gives both engines the same tokens."""
    tokenizer, settings = original.tokenizer, original.settings()
    kinds = (gguf.TokenType.NORMAL if x else gguf.TokenType.CONTROL for x in settings.pieces)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([tokenizer.id_to_token(n) for n in range(len(settings.pieces))])
    writer.add_token_types(list(kinds))
    writer.add_token_merges(list(map(" ".join, json.loads(tokenizer.to_str())["model"]["merges"])))
    writer.add_eos_token_id(settings.stops[0])
    writer.add_add_bos_token(False)


def quantise(whole: Path, path: Path, weights: str) -> None:
    """With llama.cpp's defaults, under which Q4_0 keeps a tied embedding in 6 or 8 bits."""
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = gguf.LlamaFileType[_QUANTISED[weights]]
    if llama_cpp.llama_model_quantize(os.fsencode(whole), os.fsencode(path), ctypes.byref(options)):
        raise Unfit(f"llama.cpp cannot quantise {whole}")
