"""The models that are timed, and one step of each. All have random weights."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch

import fastops

Step = Callable[[], object]

PROMPT, DECODED = 16, 32
VOCABULARY = 8192

_LLAMA = {
    "num_hidden_layers": 8,
    "hidden_size": 2048,
    "intermediate_size": 5632,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "head_dim": 128,
}
LANGUAGE_MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "Llama": ("llama", _LLAMA),
    "Qwen3": ("qwen3", _LLAMA),
    "GPT-2": ("gpt2", {"n_positions": 2048}),
    "Gemma 2": ("gemma2", _LLAMA),
}
LIGER_MODELS = ("Llama", "Qwen3", "Gemma 2")
TIMM_NAMES = {
    "MobileNetV3": "mobilenetv3_large_100",
    "Swin-T": "swin_tiny_patch4_window7_224",
    "ConvNeXt-T": "convnext_tiny",
    "DeiT III-B": "deit3_base_patch16_224",
}
TORCHVISION_NAMES = {"MobileNetV2": "mobilenet_v2", "ResNet-34": "resnet34"}
TRANSFORMERS_OF_IMAGES = ("Swin-T", "DeiT III-B")


@dataclass(frozen=True)
class Job:
    model: str
    task: str
    batch: int
    fuses: bool = False
    is_nchw: bool = False

    def __str__(self) -> str:
        return f"{self.model}{' in NCHW' * self.is_nchw}, {self.task}, batch {self.batch}"


JOBS = [
    Job(model, task, batch)
    for task, batch in (("training", 256), ("inference", 1))
    for model in ("MobileNetV2", "MobileNetV3", "Swin-T")
]
FUSED_JOBS = [
    *(Job(model, "decoding", 1, fuses=True) for model in LANGUAGE_MODELS),
    *(Job(model, "training", 256, fuses=True) for model in ("ConvNeXt-T", "DeiT III-B")),
    Job("MobileNetV2", "training", 256, fuses=True),
    *(Job(x, "training", 256, fuses=True, is_nchw=True) for x in ("MobileNetV3", "ResNet-34")),
    Job("ResNet-34", "inference", 1, fuses=True, is_nchw=True),
]


def _language_model(job: Job, contender: str) -> tuple[Any, Step]:
    import transformers

    kind, sizes = LANGUAGE_MODELS[job.model]
    if contender == "liger":
        import liger_kernel.transformers as liger

        getattr(liger, f"apply_liger_kernel_to_{kind}")(fused_linear_cross_entropy=False)
    special = {"bos_token_id": None, "eos_token_id": None, "pad_token_id": None}
    config = transformers.AutoConfig.for_model(kind, vocab_size=VOCABULARY, **special, **sizes)
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    prompt = torch.randint(VOCABULARY, (job.batch, PROMPT), device="cuda")
    return model.eval(), lambda: model.generate(prompt, max_new_tokens=DECODED, do_sample=False)


def _image_model(job: Job, contender: str) -> tuple[Any, Step]:
    import timm
    import torchvision

    with torch.device("cuda"):
        if job.model in TIMM_NAMES:
            model = timm.create_model(TIMM_NAMES[job.model])
        else:
            model = torchvision.models.get_model(TORCHVISION_NAMES[job.model])
    is_nchw = job.is_nchw or job.model in TRANSFORMERS_OF_IMAGES
    layout = torch.contiguous_format if is_nchw else torch.channels_last
    model.to("cuda", memory_format=layout).train(job.task == "training")
    images = torch.randn(job.batch, 3, 224, 224, device="cuda").contiguous(memory_format=layout)
    labels = torch.randint(1000, (job.batch,), device="cuda")
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    forward = torch.compile(model) if contender == "compile" else model

    def step() -> None:
        with torch.inference_mode(not model.training), torch.autocast("cuda", torch.bfloat16):
            logits = forward(images)
        if model.training:
            torch.nn.functional.cross_entropy(logits.float(), labels).backward()
            optimizer.step()
            optimizer.zero_grad()

    return model, step


def make_step(job: Job, contender: str) -> tuple[Step, float]:
    """Also gives the seconds that converting took."""
    torch.manual_seed(0)
    make = _language_model if job.model in LANGUAGE_MODELS else _image_model
    model, plain_step = make(job, contender)
    start = time.perf_counter()
    if contender == "fastops":
        fastops.convert(model, fuse=job.fuses)

    def step() -> None:
        with fastops.enabled() if contender == "fastops" else nullcontext():
            plain_step()

    return step, time.perf_counter() - start
