"""Write GGUF models of two random layers. They say nothing useful, and their cache accounting is real."""

import json

import numpy as np

TEMPLATE = """
{%- for message in messages %}
{{- '<|im_start|>' + message.role + '\\n' + message.content }}
{%- if loop.first and tools %}{%- for tool in tools %}{{- '\\n' + tool | tojson }}{%- endfor %}{%- endif %}
{%- for call in message.tool_calls or [] %}
{{- '\\n<tool_call>\\n{"name": "' + call.function.name + '", "arguments": ' }}
{{- call.function.arguments | tojson }}{{- '}\\n</tool_call>' }}
{%- endfor %}
{{- '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{- '<|im_start|>assistant\\n' }}{%- endif %}
""".strip()
WINDOW = 64
_WIDTH, _STATE, _KERNEL = 64, 16, 4
_VECTOR, _SQUARE = (_WIDTH,), (_WIDTH, _WIDTH)


def _weights(shape, *names):
    return {f"{name}.weight": shape for name in names}


_COMMON = _weights(_SQUARE, "ffn_gate", "ffn_up", "ffn_down") | _weights(_VECTOR, "attn_norm")
_ATTENTION = _COMMON | _weights(_SQUARE, "attn_q", "attn_k", "attn_v", "attn_output")
_NORMED = _ATTENTION | _weights(_VECTOR, "attn_q_norm", "attn_k_norm", "post_attention_norm")
_RECURRENT = {
    **_COMMON,
    **_weights(_VECTOR, "post_attention_norm"),
    **_weights((1, _WIDTH), "ssm_alpha", "ssm_beta"),
    "attn_qkv.weight": (3 * _STATE, _WIDTH),
    "attn_gate.weight": (_STATE, _WIDTH),
    "ssm_conv1d.weight": (3 * _STATE, _KERNEL),
    "ssm_norm.weight": (_STATE,),
    "ssm_out.weight": (_WIDTH, _STATE),
    "ssm_dt.bias": (1,),
    "ssm_a": (1,),
}
# For each kind of attention: llama.cpp's architecture, its settings, and each layer's tensors.
_MODELS = {
    "full": ("llama", {}, [_ATTENTION | _weights(_VECTOR, "ffn_norm")] * 2),
    "sliding": (
        "gemma3",
        {"attention.sliding_window": WINDOW, "attention.sliding_window_pattern": 2},
        [_NORMED | _weights(_VECTOR, "ffn_norm", "post_ffw_norm")] * 2,
    ),
    "hybrid": (
        "qwen35",
        {
            "full_attention_interval": 2,
            "rope.dimension_count": 16,
            "rope.dimension_sections": [4, 4, 0, 0],
            "ssm.conv_kernel": _KERNEL,
            "ssm.inner_size": _STATE,
            "ssm.state_size": _STATE,
            "ssm.time_step_rank": 1,
            "ssm.group_count": 1,
        },
        # The query comes with a gate of its own size.
        [_RECURRENT, _NORMED | {"attn_q.weight": (2 * _WIDTH, _WIDTH)}],
    ),
}


def write_model(path, tokenizer_file, attention):
    import gguf

    architecture, settings, layers = _MODELS[attention]
    tokenizer = json.loads(tokenizer_file.read_text(encoding="utf-8"))
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    tokens, special = (
        sorted(vocabulary, key=vocabulary.get),
        {each["content"] for each in tokenizer["added_tokens"]},
    )
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_context_length(16384)
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(_WIDTH)
    writer.add_block_count(len(layers))
    writer.add_head_count(1)
    writer.add_head_count_kv(1)
    writer.add_key_length(_WIDTH)
    writer.add_value_length(_WIDTH)
    for key, value in settings.items():
        (writer.add_array if isinstance(value, list) else writer.add_uint32)(f"{architecture}.{key}", value)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if each in special else gguf.TokenType.NORMAL for each in tokens]
    )
    writer.add_token_merges([each if isinstance(each, str) else " ".join(each) for each in merges])
    writer.add_eos_token_id(vocabulary["<|im_end|>"])
    writer.add_add_bos_token(False)
    shapes = {"token_embd.weight": (len(tokens), _WIDTH), "output_norm.weight": _VECTOR}
    for index, layer in enumerate(layers):
        shapes |= {f"blk.{index}.{name}": shape for name, shape in layer.items()}
    rng = np.random.default_rng(0)
    for name, shape in shapes.items():
        values = rng.normal(0, 0.02, shape).astype(np.float32)
        # A recurrent state must decay.
        writer.add_tensor(name, -abs(values) if name.endswith("ssm_a") else values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
