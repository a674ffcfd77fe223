"""Convert one of the three small test models to GGUF, without torch.

Usage: to_gguf.py chat|embed|rerank OUTPUT

This is not a general converter: it knows SmolLM2 and MiniLM only.
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
import safetensors
from huggingface_hub import hf_hub_download

REPOS = {
    "chat": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "embed": "sentence-transformers/all-MiniLM-L6-v2",
    "rerank": "cross-encoder/ms-marco-MiniLM-L6-v2",
}


def read_json(repo, name):
    return json.loads(Path(hf_hub_download(repo, name)).read_bytes())


def read_weights(repo):
    """Yield (name, float32 array) in a fixed order, so the output is reproducible."""
    blob = Path(hf_hub_download(repo, "model.safetensors")).read_bytes()
    for name, tensor in sorted(safetensors.deserialize(blob)):
        if name.endswith("position_ids"):  # a counter, not a weight
            continue
        if tensor["dtype"] == "BF16":
            # numpy has no bfloat16, which is the upper half of a float32.
            bits = np.frombuffer(tensor["data"], "<u2").astype(np.uint32) << 16
            values = bits.view(np.float32)
        elif tensor["dtype"] == "F32":
            values = np.frombuffer(tensor["data"], "<f4")
        else:
            sys.exit(f"{repo}: {name} has unsupported type {tensor['dtype']}")
        yield name, values.reshape(tensor["shape"])


def add_shape(out, config):
    out.add_block_count(config["num_hidden_layers"])
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(config["num_attention_heads"])


def add_vocabulary(out, tokenizer, respell=str):
    ids = tokenizer["model"]["vocab"]
    special = {t["content"] for t in tokenizer["added_tokens"] if t["special"]}
    tokens = sorted(ids, key=ids.get)
    out.add_token_list([t if t in special else respell(t) for t in tokens])
    out.add_token_types(
        [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
    )


def interleave_rotary(weight, heads):
    """Put each rotary pair on adjacent rows; the checkpoint has them half a head apart."""
    halves = weight.reshape(heads, 2, -1, weight.shape[1])
    return np.stack([halves[:, 0], halves[:, 1]], axis=2).reshape(weight.shape)


def add_llama(out, repo):
    config = read_json(repo, "config.json")
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    add_shape(out, config)
    out.add_head_count_kv(kv_heads)
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    out.add_rope_dimension_count(config["hidden_size"] // heads)
    out.add_rope_freq_base(float(config["rope_theta"]))
    out.add_vocab_size(config["vocab_size"])
    out.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    out.add_quantization_version(gguf.GGML_QUANT_VERSION)

    tokenizer = read_json(repo, "tokenizer.json")
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    add_vocabulary(out, tokenizer)
    out.add_token_merges(tokenizer["model"]["merges"])
    out.add_bos_token_id(config["bos_token_id"])
    out.add_eos_token_id(config["eos_token_id"])
    out.add_add_bos_token(False)  # the chat template writes it
    out.add_chat_template(read_json(repo, "tokenizer_config.json")["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    q8 = gguf.GGMLQuantizationType.Q8_0
    for source, weight in read_weights(repo):
        if ".q_proj." in source:
            weight = interleave_rotary(weight, heads)
        elif ".k_proj." in source:
            weight = interleave_rotary(weight, kv_heads)
        name = names.get_name(source, try_suffixes=[".weight"])
        if weight.ndim == 2:
            out.add_tensor(name, gguf.quantize(weight, q8), raw_dtype=q8)
        else:
            out.add_tensor(name, weight)


def mark_word_start(piece):
    """GGUF marks the pieces that start a word; WordPiece marks those that continue one."""
    return piece[2:] if piece.startswith("##") else "\u2581" + piece


def add_bert(out, repo, rerank):
    config = read_json(repo, "config.json")
    add_shape(out, config)
    out.add_layer_norm_eps(config["layer_norm_eps"])
    out.add_causal_attention(False)
    out.add_pooling_type(gguf.PoolingType.RANK if rerank else gguf.PoolingType.MEAN)
    out.add_file_type(gguf.LlamaFileType.MOSTLY_F16)

    tokenizer = read_json(repo, "tokenizer.json")
    ids = tokenizer["model"]["vocab"]
    out.add_tokenizer_model("bert")
    add_vocabulary(out, tokenizer, mark_word_start)
    out.add_token_type_count(config["type_vocab_size"])
    out.add_bos_token_id(ids["[CLS]"])
    out.add_eos_token_id(ids["[SEP]"])
    out.add_sep_token_id(ids["[SEP]"])
    out.add_unk_token_id(ids["[UNK]"])
    out.add_pad_token_id(ids["[PAD]"])
    out.add_mask_token_id(ids["[MASK]"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    score_head = {"pooler.dense": "cls", "classifier": "cls.output"}
    for source, weight in read_weights(repo):
        module, suffix = source.removeprefix("bert.").rsplit(".", 1)
        if module in score_head and not rerank:
            continue
        name = score_head.get(module) or names.get_name(module)
        # The engines add the position and segment tables as they are, in float32.
        if weight.ndim == 2 and name not in ("position_embd", "token_types"):
            weight = weight.astype(np.float16)
        out.add_tensor(f"{name}.{suffix}", weight)


def main():
    if len(sys.argv) != 3 or sys.argv[1] not in REPOS:
        sys.exit(__doc__)
    kind, path = sys.argv[1:]
    repo = REPOS[kind]
    out = gguf.GGUFWriter(path, "llama" if kind == "chat" else "bert")
    out.add_name(repo.split("/")[1])
    if kind == "chat":
        add_llama(out, repo)
    else:
        add_bert(out, repo, rerank=kind == "rerank")
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


if __name__ == "__main__":
    main()
