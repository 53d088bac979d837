"""Converts every causal language model of transformers, and a sample of timm, at a tiny size.

    python -m tests.architectures [--json FILE] [--jobs N] [NAME...]

Outputs and gradients must be those of the model as it was, in training and in evaluation.
"""

import argparse
import copy
import multiprocessing
import sys
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

import fastops
from benchmarks import report
from tests import backend
from tests.helpers import DEVICE

VOCABULARY = 128
TOLERANCE = 1e-4  # Also in float64, since some models cast to float32.
MOST_PARAMETERS = 30_000_000
TINY = {
    "hidden_size d_model n_embd n_embed dim emb_dim embedding_size hidden_size_per_layer_input": 64,
    "num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers": 2,
    "num_attention_heads n_head n_heads num_heads decoder_attention_heads": 4,
    "encoder_attention_heads linear_num_key_heads linear_num_value_heads": 4,
    "num_key_value_heads num_kv_heads": 4,
    "head_dim d_head kv_channels v_head_dim linear_key_head_dim linear_value_head_dim": 16,
    "qk_rope_head_dim qk_nope_head_dim rotary_dim": 8,
    "intermediate_size ffn_dim n_inner d_ff dff decoder_ffn_dim encoder_ffn_dim": 96,
    "ffn_hidden_size moe_intermediate_size shared_expert_intermediate_size": 96,
    "kv_lora_rank q_lora_rank": 32,
    "num_experts num_local_experts n_routed_experts moe_num_experts": 4,
    "num_experts_per_tok moe_k moe_topk": 2,
    "n_group topk_group first_k_dense_replace": 1,
    "vocab_size vocab_size_per_layer_input": VOCABULARY,
    "pad_token_id bos_token_id eos_token_id decoder_start_token_id": 1,
}
OFTEN_UNSET = ("head_dim", "num_key_value_heads", "num_experts_per_tok", "n_routed_experts")
IMAGE_MODELS = """
    resnet18 seresnet18 ecaresnet26t regnety_002 resnetv2_50d_evos resnetv2_50d_frn dm_nfnet_f0
    efficientnet_b0 mobilenetv3_small_100 mobilenetv4_conv_small ghostnet_100 rexnet_100
    convnext_atto convnextv2_atto inception_next_atto poolformerv2_s12 caformer_s18 mambaout_femto
    vit_tiny_patch16_224 deit3_small_patch16_224 eva02_tiny_patch14_224 cait_xxs24_224
    xcit_nano_12_p16_224 swin_tiny_patch4_window7_224 swinv2_cr_tiny_224 maxvit_pico_rw_256
    coatnet_nano_rw_224 davit_tiny focalnet_tiny_srf edgenext_xx_small efficientvit_b0 levit_128s
    mobilevit_xxs mobilevitv2_050 fastvit_t8 repvit_m0_9 starnet_s050 gmlp_ti16_224 resmlp_12_224
    gmixer_12_224 pvt_v2_b0 hiera_tiny_224
""".split()  # noqa: SIM905


def shaken(model):
    """Scales start as 1 or 1e-6, and some layers as 0, which would hide a wrong chain."""
    for parameter in model.parameters():
        if parameter.squeeze().dim() <= 1 or not parameter.any():
            parameter.data += torch.randn_like(parameter) / 10
    return model


def tiny_config(model_type):
    import transformers

    kind = transformers.CONFIG_MAPPING[model_type]
    own = kind().to_dict()
    sizes = {
        name: size
        for names, size in TINY.items()
        for name in names.split()
        if isinstance(own.get(name), int) or (name in own and name in OFTEN_UNSET)
    }
    if "qk_rope_head_dim" in sizes and "head_dim" in sizes:
        sizes["head_dim"] = sizes["qk_rope_head_dim"]
    if own.get("layer_types"):
        sizes["layer_types"] = [own["layer_types"][0], own["layer_types"][-1]]
    return kind(**sizes)


def language_model(model_type, use_cache=True):
    """The model, and a function that gives its output."""
    import transformers

    config = tiny_config(model_type)
    with torch.device("meta"):
        size = transformers.AutoModelForCausalLM.from_config(config).num_parameters()
    if size > MOST_PARAMETERS:
        raise ValueError("its config does not shrink")
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    tokens = torch.randint(2, VOCABULARY, (2, 12), device=DEVICE)
    return shaken(model.to(DEVICE)), lambda model: model(tokens, use_cache=use_cache).logits


def image_model(name):
    import timm

    has_size = timm.get_pretrained_cfg_value(name, "fixed_input_size")
    size = {"img_size": (64, 64)} if has_size else {}
    model = timm.create_model(name, num_classes=10, **size)
    images = torch.randn(2, 3, 64, 64, device=DEVICE)
    # In float32, a last bit can flip a ReLU, and batch norms over so few values amplify that.
    return shaken(model.to(DEVICE, torch.float64)), lambda model: model(images.double())


def step(model, output_of):
    """The output, every gradient, and the buffers."""
    torch.manual_seed(1)
    output = output_of(model)
    model.zero_grad()
    (output * torch.randn_like(output)).sum().backward()
    gradients = {name: x.grad for name, x in model.named_parameters()}
    return {"output": output.detach(), **gradients, **dict(model.named_buffers())}


def distance(actual, expected):
    """The largest error, over its tensor's size. One that cancels is judged by the others' size."""
    assert actual.keys() == expected.keys()
    sizes, errors = [], []
    for name, want in expected.items():
        if want is None or not want.is_floating_point() or not want.numel():
            torch.testing.assert_close(actual[name], want, msg=name)
        else:
            sizes.append(want.nan_to_num(0, 0, 0).abs().max().item())
            errors.append((actual[name] - want).where(actual[name] != want, 0).abs().max().item())
    sizes = torch.tensor(sizes, dtype=torch.float64)
    return (
        (torch.tensor(errors, dtype=torch.float64) / sizes.clamp(min=sizes.median())).max().item()
    )


def assert_alike(actual, expected):
    assert distance(actual, expected) <= TOLERANCE


def sensitivity(model, output_of):
    """How far its own results move when its parameters change by a float32's rounding."""
    expected, distances = step(copy.deepcopy(model), output_of), []
    for seed in range(8):
        torch.manual_seed(seed)
        for parameter in (nudged := copy.deepcopy(model)).parameters():
            parameter.data *= 1 + torch.randn_like(parameter) * 2**-24
        distances.append(distance(step(nudged, output_of), expected))
    return max(distances)


def compare(plain, output_of):
    """Returns the report, and the number of fused launches in a training step."""
    ours = copy.deepcopy(plain)
    converted = fastops.convert(ours, fuse=True)
    assert not any("searching its" in reason for reason in converted.left.values()), converted.left
    # The second turn of training runs with what the first has learnt of in-place ops.
    for is_training in (False, True, True):
        expected = step(plain.train(is_training), output_of)
        with fastops.record() as calls:
            actual = step(ours.train(is_training), output_of)
        error = distance(actual, expected)
        assert error <= TOLERANCE or error <= 2 * sensitivity(plain, output_of), error
    return converted, Counter(call.op for call in calls if call.kernel)["fuse"]


def is_pytorchs(loss):
    nodes = [loss.grad_fn]
    for node in nodes:
        nodes += [x for x, _ in node.next_functions if x and x not in nodes]
    return any("NllLoss" in node.name() for node in nodes)


def compare_losses(plain, keep_logits, **options):
    """Returns the converted model's output, for tokens that are their own labels."""
    ours = copy.deepcopy(plain.train())
    fastops.convert(ours, fuse=True, keep_logits=keep_logits)
    tokens, outputs = torch.randint(2, VOCABULARY, (2, 12), device=DEVICE), []

    def loss_of(model):
        labels = tokens.where(tokens > 20, -100)
        outputs.append(model(tokens, labels=labels, use_cache=False, **options))
        return outputs[-1].loss

    error = distance(step(ours, loss_of), step(plain, loss_of))
    assert error <= TOLERANCE or error <= 2 * sensitivity(plain, loss_of), error
    assert outputs[0].logits is None or outputs[0].logits.shape == outputs[1].logits.shape
    return outputs[0]


def facts_of_losses(plain):
    tokens = torch.randint(2, VOCABULARY, (2, 12), device=DEVICE)
    try:
        copy.deepcopy(plain).train()(tokens, labels=tokens, use_cache=False).loss.backward()
    except Exception:
        return {}
    return {
        "fuses_loss": not is_pytorchs(compare_losses(plain, True).loss),
        "skips_logits": compare_losses(plain, False).logits is None,
    }


def working(model, output_of):
    for is_training in (False, True):
        if not step(copy.deepcopy(model).train(is_training), output_of)["output"].isfinite().all():
            raise ValueError("its output is not finite")
    return model, output_of


def build(library, name):
    if library == "timm":
        return working(*image_model(name))
    try:
        return working(*language_model(name))
    except Exception:
        # Some caches need more layers, or cannot be differentiated.
        return working(*language_model(name, use_cache=False))


def check(library, name):
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    result = {"group": library, "case": name}
    try:
        model, output_of = build(library, name)
    except Exception as error:
        return result | {"outcome": "does not build", "error": repr(error)[:200]}
    try:
        converted, launches = compare(model, output_of)
        result |= facts_of_losses(model) if library == "transformers" else {}
    except Exception as error:
        return result | {"outcome": "differs", "error": repr(error)[:400]}
    return result | {"outcome": "matches", "launches": launches, "report": str(converted)}


def main():
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--json", type=Path, default=Path("build/architectures.json"))
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    jobs = [("transformers", name) for name in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES]
    jobs += [("timm", name) for name in IMAGE_MODELS]
    jobs = [job for job in jobs if job[1] in arguments.names or not arguments.names]

    backend.set_up()  # Builds the emulator, before the workers all want it.
    results = []
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(arguments.jobs, context, backend.set_up) as pool:
        for result in pool.map(check, *zip(*jobs, strict=True)):
            details = result.pop("error", None) or result.pop("report")
            print(*result.values(), details, flush=True)
            results.append(result)
    report.write_json(arguments.json, results)
    sys.exit(any(result["outcome"] == "differs" for result in results))


if __name__ == "__main__":
    main()
