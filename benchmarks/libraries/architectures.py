"""The models of the survey, with random weights. Those of transformers are shrunk through their configurations."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

VOCABULARY, ROWS, LENGTH = 96, 2, 12


@dataclass(frozen=True)
class Architecture:
    group: str
    build: Callable[[], Any]
    #: The keyword arguments of a call that gives a loss.
    batch: Callable[[], dict[str, Any]]
    #: Those of them that `generate` takes, if the model has it.
    prompt: tuple[str, ...] = ()
    #: At a larger one, the steps of a deep network with batch norm turn the last bit of a gradient into the first.
    learning_rate: float = 1e-3


_SIZES = {
    VOCABULARY: "vocab_size decoder_vocab_size",
    64: "intermediate_size ffn_dim d_ff encoder_ffn_dim decoder_ffn_dim n_inner hidden_dim ffn_hidden_size "
    "max_position_embeddings n_positions max_target_positions",
    32: "hidden_size d_model n_embd dim embedding_size word_embed_proj_dim pooler_hidden_size image_size",
    16: "moe_intermediate_size shared_expert_intermediate_size projection_dim",
    8: "head_dim d_kv patch_size sliding_window num_mel_bins",
    4: "num_attention_heads n_head n_heads num_heads encoder_attention_heads decoder_attention_heads num_experts "
    "num_local_experts n_routed_experts rotary_dim",
    2: "num_hidden_layers n_layer n_layers num_layers num_decoder_layers encoder_layers decoder_layers "
    "num_key_value_heads num_experts_per_tok eos_token_id",
    1: "bos_token_id decoder_start_token_id",
    0: "pad_token_id",
}
_TINY = {name: size for size, names in _SIZES.items() for name in names.split()}
#: The two libraries draw different numbers, so whatever is random is turned off.
_RANDOM = "drop", "jitter", "mask_time_prob"


def _tiny(defaults: dict[str, Any]) -> dict[str, Any]:
    sizes = {name: size for name, size in _TINY.items() if type(defaults.get(name, "")) in (int, type(None))}
    rates = {name: 0.0 for name, x in defaults.items() if type(x) is float and any(part in name for part in _RANDOM)}
    parts = {name: _tiny(x) for name, x in defaults.items() if name.endswith("_config") and isinstance(x, dict)}
    return sizes | rates | {name: part for name, part in parts.items() if part}


def _transformer(auto: str, model_type: str, settings: dict[str, Any]) -> Any:
    import transformers

    kind = transformers.CONFIG_MAPPING[model_type]
    return getattr(transformers, auto).from_config(kind(**_tiny(kind().to_dict()) | settings))


def _tokens(length: int = LENGTH) -> torch.Tensor:
    return torch.randint(3, VOCABULARY, (ROWS, length))


def _text(labels: int = LENGTH) -> dict[str, Any]:
    mask = torch.ones(ROWS, LENGTH, dtype=torch.int64)
    mask[1, :3] = 0
    return {"input_ids": _tokens() * mask, "attention_mask": mask, "labels": _tokens(labels)}


def _images(size: int = 32) -> dict[str, Any]:
    return {"pixel_values": torch.randn(4, 3, size, size), "labels": torch.randint(2, (4,))}


def _captions() -> dict[str, Any]:
    return {"pixel_values": torch.randn(ROWS, 3, 32, 32), "input_ids": _tokens(), "return_loss": True}


def _sound() -> dict[str, Any]:
    return {"input_values": torch.randn(ROWS, 400), "labels": _tokens(5)}


def _spectrograms() -> dict[str, Any]:
    return {"input_features": torch.randn(ROWS, 8, 40), "labels": _tokens(5)}


_PROMPT = "input_ids", "attention_mask"
_LATENT = dict(kv_lora_rank=8, q_lora_rank=8, qk_rope_head_dim=4, qk_nope_head_dim=4, v_head_dim=8, head_dim=4)
_STAGES = dict(hidden_sizes=[8, 16], depths=[1, 1])
_WAVES = dict(conv_dim=[16, 16], conv_stride=[5, 2], conv_kernel=[10, 3], num_conv_pos_embeddings=8)
_SETTINGS: dict[str, dict[str, Any]] = {
    "gpt_neo": dict(attention_types=[[["global", "local"], 1]], window_size=8),
    "falcon": dict(num_kv_heads=4),
    "deepseek_v3": dict(_LATENT, num_key_value_heads=4, n_group=2, topk_group=1, first_k_dense_replace=1),
    "mamba2": dict(num_heads=8, n_groups=1, state_size=8, chunk_size=4),
    "jamba": dict(attn_layer_period=2, attn_layer_offset=1, use_mamba_kernels=False),
    "rwkv": dict(attention_hidden_size=32),
    "modernbert": dict(cls_token_id=1, sep_token_id=2, local_attention=4),
    "longformer": dict(attention_window=4, sep_token_id=2),
    "switch_transformers": dict(num_sparse_encoder_layers=1, num_sparse_decoder_layers=1, decoder_start_token_id=0),
    **{name: dict(decoder_start_token_id=0) for name in ("t5", "mt5")},
    "swin": dict(patch_size=2, embed_dim=8, depths=[2, 2], num_heads=[2, 2], window_size=4),
    "resnet": dict(_STAGES, embedding_size=8),
    "convnext": dict(_STAGES, num_stages=2, patch_size=4),
    "segformer": dict(hidden_sizes=[8, 8, 16, 16], depths=[1] * 4, num_attention_heads=[1, 1, 2, 2]),
    "whisper": dict(max_source_positions=20, begin_suppress_tokens=None),
    **dict.fromkeys(("wav2vec2", "hubert", "wavlm"), _WAVES),
}  # fmt: skip
_GROUPS: list[tuple[str, str, Callable[[], dict[str, Any]], tuple[str, ...], str]] = [
    ("decoders", "CausalLM", _text, _PROMPT,
     "gpt2 llama mistral qwen2 qwen3 gemma gemma2 gemma3_text phi phi3 gpt_neo gpt_neox gptj opt bloom falcon olmo2 "
     "starcoder2 cohere"),
    ("encoders", "MaskedLM", _text, (),
     "bert roberta distilbert albert electra deberta-v2 modernbert mpnet longformer"),
    ("encoder-decoders", "Seq2SeqLM", partial(_text, 7), _PROMPT, "t5 mt5 bart marian pegasus m2m_100"),
    ("experts", "CausalLM", _text, _PROMPT, "mixtral qwen2_moe qwen3_moe olmoe deepseek_v3 gpt_oss"),
    ("experts", "Seq2SeqLM", partial(_text, 7), _PROMPT, "switch_transformers"),
    ("state-space", "CausalLM", _text, _PROMPT, "mamba mamba2 falcon_mamba jamba rwkv"),
    ("vision", "ImageClassification", _images, (), "vit beit dinov2 swin resnet convnext segformer"),
    ("vision", "", _captions, (), "clip siglip"),
    ("speech", "SpeechSeq2Seq", _spectrograms, ("input_features",), "whisper"),
    ("speech", "CTC", _sound, (), "wav2vec2 hubert wavlm"),
]  # fmt: skip


class _Classifier(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model
        for module in model.modules():
            if isinstance(module, torch.nn.Dropout) or type(module).__name__ == "StochasticDepth":
                module.p = 0.0
            elif hasattr(module, "drop_prob"):
                module.drop_prob = 0.0

    def forward(self, pixel_values: torch.Tensor, labels: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"loss": torch.nn.functional.cross_entropy(self.model(pixel_values), labels)}


def _timm(name: str) -> Any:
    import timm

    return _Classifier(timm.create_model(name, num_classes=2))


def _torchvision(name: str) -> Any:
    import torchvision

    return _Classifier(torchvision.models.get_model(name, num_classes=2))


#: Each model's name and the size of its images.
_TIMM = {
    "resnet10t": 64, "convnext_atto": 64, "mobilenetv3_small_050": 64, "efficientnet_lite0": 64, "regnety_002": 64,
    "vit_tiny_patch16_224": 224, "swin_tiny_patch4_window7_224": 224, "mixer_s32_224": 224, "poolformer_s12": 64,
    "edgenext_xx_small": 64,
}  # fmt: skip
_TORCHVISION = {
    "resnet18": 64, "alexnet": 64, "vgg11": 64, "squeezenet1_1": 64, "mobilenet_v2": 64, "mobilenet_v3_small": 64,
    "shufflenet_v2_x0_5": 64, "regnet_x_400mf": 64, "convnext_tiny": 64, "vit_b_32": 224,
}  # fmt: skip

ARCHITECTURES = {
    **{
        name: Architecture(
            group, partial(_transformer, f"AutoModel{'For' * bool(head)}{head}", name, _SETTINGS.get(name, {})), *rest
        )
        for group, head, *rest, names in _GROUPS
        for name in names.split()
    },
    **{
        f"{library}/{name}": Architecture(library, partial(build, name), partial(_images, size), (), 1e-8)
        for library, build, table in (("timm", _timm, _TIMM), ("torchvision", _torchvision, _TORCHVISION))
        for name, size in table.items()
    },
}
