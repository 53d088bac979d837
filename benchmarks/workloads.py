"""Training steps as people run them: a real vocabulary, dropout, clipping and fused AdamW."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

_TIED = {"tie_word_embeddings": True, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_SIZES = {
    "llama": {
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 16,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "head_dim": 64,
        "vocab_size": 128256,
    },
    "qwen3": {
        "hidden_size": 1024,
        "intermediate_size": 3072,
        "num_hidden_layers": 28,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "vocab_size": 151936,
    },
    "qwen3_moe": {
        "hidden_size": 2048,
        "moe_intermediate_size": 768,
        "num_experts": 64,
        "num_experts_per_tok": 8,
        "num_hidden_layers": 4,
        "num_attention_heads": 32,
        "num_key_value_heads": 4,
        "head_dim": 128,
        "vocab_size": 32768,
    },
}

Built = tuple[Any, Callable[[Any], Tensor]]  # A model with random weights, and what gives its loss.


class Workload(NamedTuple):
    build: Callable[[], Built]
    language_model: str | None = None  # Its type in transformers.
    autocasts: bool = True


def _language(kind: str, dtype: torch.dtype, has_adapters: bool = False) -> Built:
    import transformers

    config = transformers.AutoConfig.for_model(kind, **_SIZES[kind], **_TIED)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    if has_adapters:
        import peft

        adapters = peft.LoraConfig(r=16, lora_dropout=0.05, target_modules="all-linear")
        model = peft.get_peft_model(model, adapters)
    x = torch.randint(3, config.vocab_size, (4, 2048))
    return model, lambda model: model(input_ids=x, labels=x, use_cache=False).loss


def _bert() -> Built:
    import transformers

    x, y = torch.randint(3, 30000, (64, 512)), torch.randint(2, (64,))
    model = transformers.BertForSequenceClassification(transformers.BertConfig())
    return model, lambda model: model(input_ids=x, labels=y).loss


def _images(name: str) -> Built:
    import timm

    x = torch.randn(256, 3, 224, 224).contiguous(memory_format=torch.channels_last)
    y = torch.randint(1000, (256,))
    model = timm.create_model(name).to(memory_format=torch.channels_last)
    return model, lambda model: F.cross_entropy(model(x), y, label_smoothing=0.1)


def _unet() -> Built:
    import diffusers

    model = diffusers.UNet2DModel(
        block_out_channels=(128, 256, 256),
        down_block_types=("DownBlock2D", "DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D", "UpBlock2D"),
        attention_head_dim=64,
    )
    x, t = torch.randn(64, 3, 64, 64), torch.randint(1000, (64,))
    return model, lambda model: F.mse_loss(model(x, t).sample.float(), x)


def _flux() -> Built:
    import diffusers

    # With cuDNN's attention, backward faults in torch 2.11: the two kinds of block give it
    # gradients of different strides, and it reuses the first one's plan.
    torch.backends.cuda.enable_cudnn_sdp(False)
    model = diffusers.FluxTransformer2DModel(num_layers=1, num_single_layers=2).bfloat16()
    x, text, pooled = (
        torch.randn(2, *shape, dtype=torch.bfloat16) for shape in ((4096, 64), (512, 4096), (768,))
    )
    args = x, text, pooled, torch.rand(2), torch.rand(4096, 3) * 64, torch.zeros(512, 3)
    return model, lambda model: F.mse_loss(model(*args).sample.float(), x.float())


WORKLOADS = {
    "llama_1b": Workload(partial(_language, "llama", torch.bfloat16), "llama", autocasts=False),
    "qwen3_autocast": Workload(partial(_language, "qwen3", torch.float32), "qwen3"),
    "qwen3_lora": Workload(partial(_language, "qwen3", torch.bfloat16, True), "qwen3"),
    "bert": Workload(_bert),
    "resnet50": Workload(partial(_images, "resnet50")),
    "efficientnet_b0": Workload(partial(_images, "efficientnet_b0")),
    "unet": Workload(_unet),
    "flux": Workload(_flux, autocasts=False),
    "qwen3_moe": Workload(
        partial(_language, "qwen3_moe", torch.bfloat16), "qwen3_moe", autocasts=False
    ),
}
