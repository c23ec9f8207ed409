"""What a model's config.json says about its cache: full attention, a sliding window or recurrent layers."""

from contextlib import suppress
from math import ceil
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from prefix_audit.errors import AuditError
from prefix_audit.jsonio import Json

_RECURRENT_LAYERS = {"linear_attention", "mamba", "conv"}


class Architecture(Struct, frozen=True):
    attention: Literal["full", "hybrid", "sliding"]
    window_tokens: int = 0
    # How many tokens of one attention layer take the memory of one recurrent layer's state.
    state_tokens: float = 0

    def profile_fields(self, block_tokens: int) -> Json:
        fields: Json = {"attention": self.attention}
        if self.window_tokens:
            fields["window_tokens"] = self.window_tokens
        if self.state_tokens and block_tokens > 1:
            # An engine that pages its cache grows the block until a page holds one state.
            fields["block_tokens"] = ceil(self.state_tokens / block_tokens) * block_tokens
        return fields


class _Config(Struct):
    """The fields that matter here, as Hugging Face's transformers names them."""

    text_config: "_Config | None" = None
    layer_types: list[str] | None = None
    # Each of these marks recurrent layers in a family that does not list its layers.
    full_attention_interval: int | None = None
    hybrid_override_pattern: str | None = None
    mamba_d_state: int | None = None
    sliding_window: int | None = None
    use_sliding_window: bool | None = None
    head_dim: int | None = None
    num_key_value_heads: int | None = None
    linear_conv_kernel_dim: int = 0
    linear_key_head_dim: int = 0
    linear_value_head_dim: int = 0
    linear_num_key_heads: int = 0
    linear_num_value_heads: int = 0
    mamba_ssm_dtype: str | None = None

    def architecture(self) -> Architecture:
        if self.text_config:
            return self.text_config.architecture()
        layers = set(self.layer_types or ())
        is_unlisted = self.full_attention_interval or self.hybrid_override_pattern or self.mamba_d_state
        if layers & _RECURRENT_LAYERS or is_unlisted:
            return Architecture("hybrid", state_tokens=self._state_tokens())
        slides = "sliding_attention" in layers if layers else self.use_sliding_window is not False
        if slides and self.sliding_window:
            return Architecture("sliding", self.sliding_window)
        return Architecture("full")

    def _state_tokens(self) -> float:
        """For Gated DeltaNet layers, with 16-bit activations; 0 for other kinds."""
        keys = self.linear_num_key_heads * self.linear_key_head_dim
        values = self.linear_num_value_heads * self.linear_value_head_dim
        convolution_bytes = 2 * (2 * keys + values) * (self.linear_conv_kernel_dim - 1)
        state_bytes = (4 if self.mamba_ssm_dtype == "float32" else 2) * values * self.linear_key_head_dim
        token_bytes = 2 * 2 * (self.num_key_value_heads or 0) * (self.head_dim or 0)
        return (convolution_bytes + state_bytes) / token_bytes if token_bytes else 0


def _config_file(tokenizer: str) -> Path | None:
    path = Path(tokenizer)
    if path.exists():
        return (path if path.is_dir() else path.parent) / "config.json"
    if "/" in tokenizer and path.suffix != ".json":
        from huggingface_hub import hf_hub_download

        # A tokenizer's repository need not have one, and loading the tokenizer reports a wrong name.
        with suppress(Exception):
            return Path(hf_hub_download(tokenizer, "config.json"))
    return None


def load_architecture(tokenizer: str | None) -> Architecture | None:
    """From the config.json beside a tokenizer; None where there is none."""
    file = _config_file(tokenizer) if tokenizer else None
    if not (file and file.is_file()):
        return None
    try:
        return msgspec.json.decode(file.read_text(encoding="utf-8-sig"), type=_Config).architecture()
    except (OSError, UnicodeDecodeError, msgspec.DecodeError) as error:
        reason = getattr(error, "strerror", error)
        raise AuditError(f"cannot read the config.json of --tokenizer {tokenizer}: {reason}") from None
