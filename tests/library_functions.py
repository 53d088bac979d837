"""Gives `fuse` functions of other libraries, unchanged, and says how much of each is fused.

    python -m tests.library_functions [--json FILE]

Results and gradients must be eager's.
"""

import argparse
import pkgutil
import warnings
from pathlib import Path

import torch
from torch.utils import _pytree as pytree

import fastops
from benchmarks import report
from tests import backend
from tests.fuse.checks import copy_of, derivatives
from tests.helpers import DEVICE

# For each module, its functions with their arguments, in terms of `operands` below.
FUNCTIONS = {
    "torchvision.ops": {
        **dict.fromkeys(["box_iou", "generalized_box_iou"], "boxes, others"),
        **dict.fromkeys(["distance_box_iou", "complete_box_iou"], "boxes, others"),
        **dict.fromkeys(["generalized_box_iou_loss", "distance_box_iou_loss"], "boxes, others"),
        "complete_box_iou_loss": "boxes, others",
        "box_area": "boxes",
        "box_convert": "boxes, 'xyxy', 'cxcywh'",
        "clip_boxes_to_image": "boxes, (2, 3)",
        "remove_small_boxes": "boxes, 1.0",
        "sigmoid_focal_loss": "x, shares",
        "stochastic_depth": "x, 0.3, 'row'",
    },
    "torchvision.transforms.v2.functional": {
        **dict.fromkeys(["adjust_brightness_image", "adjust_saturation_image"], "pixels, 1.2"),
        **dict.fromkeys(["adjust_contrast_image", "adjust_gamma_image"], "pixels, 1.2"),
        **dict.fromkeys(["rgb_to_grayscale_image", "autocontrast_image"], "pixels"),
        "adjust_hue_image": "pixels, 0.1",
        "adjust_sharpness_image": "pixels, 2.0",
        "normalize_image": "pixels, [0.4, 0.5, 0.6], [0.2, 0.3, 0.4]",
        "posterize_image": "pixels, 3",
        "solarize_image": "pixels, 0.5",
        "to_dtype_image": "pixels.mul(255).byte(), torch.float32, True",
    },
    "timm.layers.activations": dict.fromkeys(
        ["swish", "mish", "hard_swish", "hard_sigmoid", "hard_mish", "quick_gelu"], "x"
    ),
    "timm.layers.fast_norm": {
        **dict.fromkeys(["rms_norm", "simple_norm"], "x, [16], row"),
        "rms_norm2d": "maps, [16], row",
    },
    "timm.layers": {
        "apply_rot_embed": "x, angles.sin(), angles.cos()",
        "apply_rot_embed_cat": "x, torch.cat([angles.sin(), angles.cos()], -1)",
        "adaptive_avgmax_pool2d": "maps",
        "drop_path": "x, 0.3, True",
    },
    "timm.loss": {
        "SoftTargetCrossEntropy()": "logits, logits.detach().softmax(-1)",
        "LabelSmoothingCrossEntropy()": "logits, labels",
        "AsymmetricLossMultiLabel()": "logits, (logits > 0).float()",
        "BinaryCrossEntropy()": "logits, labels",
    },
    "diffusers.models.embeddings": {
        "get_timestep_embedding": "row.detach(), 32",
        "get_1d_sincos_pos_embed_from_grid": "16, row.detach(), 'pt'",
        "get_1d_rotary_pos_embed": "16, row.detach(), 10000.0, True",
        "apply_rotary_emb": "heads, (angles.cos(), angles.sin())",
        "get_fourier_embeds_from_boundingbox": "8, boxes[None]",
    },
    "diffusers.training_utils": {
        "compute_loss_weighting_for_sd3": "'cosmap', shares",
        "compute_confidence_aware_loss": "x, tokens",
    },
    "diffusers.pipelines.stable_diffusion.pipeline_stable_diffusion": {
        "rescale_noise_cfg": "maps, maps * 2 + 1, 0.7"
    },
    "diffusers.schedulers.scheduling_ddim": {
        "rescale_zero_terminal_snr": "row.detach().sigmoid() / 9"
    },
    "diffusers.guiders.adaptive_projected_guidance": {
        "normalized_guidance": "maps, maps.detach().sin(), 7.5"
    },
    "diffusers.utils.torch_utils": {"fourier_filter": "maps, 1, 0.5"},
    "trl.trainer.utils": {
        "selective_log_softmax": "x, tokens",
        "selective_log_softmax_and_entropy": "x, tokens",
        "entropy_from_logits": "x",
        "flush_left": "(tokens > 4).long(), tokens",
        **dict.fromkeys(["nanstd", "nanmin"], "row"),
    },
    "trl.experimental.utils": {
        "first_true_indices": "tokens > 4",
        "pad_to_length": "tokens, 12, 0",
    },
    "transformers.loss.loss_for_object_detection": {
        **dict.fromkeys(
            ["dice_loss", "sigmoid_focal_loss"], "logits, logits.detach().sigmoid(), 3"
        ),
        **dict.fromkeys(["box_iou", "generalized_box_iou"], "boxes, others"),
    },
    "transformers.loss.loss_utils": {
        **dict.fromkeys(["ForCausalLMLoss", "ForMaskedLMLoss"], "x, tokens, 16"),
        "ForQuestionAnsweringLoss": "logits, logits * 2, labels, labels",
    },
    "transformers.image_transforms": dict.fromkeys(
        ["center_to_corners_format", "corners_to_center_format"], "boxes"
    ),
    "transformers.models.llama.modeling_llama": {
        "apply_rotary_pos_emb": "heads, heads * 2, angles[None].cos(), angles[None].sin()",
        "repeat_kv": "heads, 2",
    },
    "transformers.models.gptj.modeling_gptj": {"rotate_every_two": "heads"},
    "transformers.models.mixtral.modeling_mixtral": {
        "load_balancing_loss_func": "(logits, logits * 2), 16, 2"
    },
    "transformers.models.deformable_detr.modeling_deformable_detr": {"inverse_sigmoid": "shares"},
    "transformers.models.t5.modeling_t5": {"T5Attention._relative_position_bucket": "tokens - 8"},
    "transformers.models.mamba2.modeling_mamba2": {"segment_sum": "x"},
    "transformers.models.bloom.modeling_bloom": {
        "bloom_gelu_forward": "x",
        "build_alibi_tensor": "tokens.clamp(max=1), 4, torch.float32",
    },
    "transformers.models.clip.modeling_clip": {"contrastive_loss": "logits"},
}


def operands():
    def normal(*shape):
        return torch.randn(shape, device=DEVICE)

    def box():
        corner = normal(6, 2)
        return torch.cat([corner, corner + normal(6, 2).abs() + 0.5], 1)

    tracked = {"x": normal(4, 8, 16), "logits": normal(8, 16), "row": normal(16), "boxes": box()}
    tracked |= {"maps": normal(2, 16, 4, 4), "heads": normal(2, 3, 8, 16)}
    return {name: x.requires_grad_() for name, x in tracked.items()} | {
        "others": box(),
        "angles": normal(8, 16),
        "shares": normal(4, 8, 16).sigmoid(),
        "pixels": normal(2, 3, 8, 8).sigmoid(),
        "tokens": torch.randint(16, (4, 8), device=DEVICE),
        "labels": torch.randint(16, (8,), device=DEVICE),
        "torch": torch,
    }


def check(module, name, text):
    found = pkgutil.resolve_name(f"{module}:{name.removesuffix('()')}")
    function = found() if name.endswith("()") else found
    torch.manual_seed(0)
    flat, form = pytree.tree_flatten(eval(f"({text},)", operands()))
    outcomes, fused = [], fastops.fuse(function)

    def spread(f):
        return lambda *leaves: f(*pytree.tree_unflatten(leaves, form))

    for f in (fused, function):
        torch.manual_seed(1)
        outcomes.append(derivatives(spread(f), flat))
    torch.testing.assert_close(*outcomes, rtol=1e-4, atol=1e-4, equal_nan=True, msg=name)
    with fastops.record() as calls:
        spread(fused)(*map(copy_of, flat))
    reasons = [call.fallback for call in calls if call.fallback]
    outcome = "whole" if not reasons else "in parts" if len(reasons) < len(calls) else "as written"
    print(f"{module}.{name}: {outcome}", *reasons[:1], flush=True)
    return {"group": module.partition(".")[0], "case": name, "outcome": outcome}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, default=Path("build/library_functions.json"))
    arguments = parser.parse_args()
    backend.set_up()
    warnings.simplefilter("ignore")
    results = [check(module, *item) for module, own in FUNCTIONS.items() for item in own.items()]
    report.write_json(arguments.json, results)


if __name__ == "__main__":
    main()
