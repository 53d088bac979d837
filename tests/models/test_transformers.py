"""convert(fuse=True) on transformers' models. tests/architectures.py runs all the others."""

import copy

import pytest
import torch

import fastops
from fastops._models.report import _with_callees
from tests import architectures
from tests.architectures import VOCABULARY, assert_alike, language_model, step
from tests.helpers import DEVICE, fused_launches, restored_copies, skip_without_the_hub

transformers = pytest.importorskip("transformers")


@pytest.fixture
def llama():
    """A converted model, its plain twin, and a function that gives the output of either."""
    plain, output_of = language_model("llama")
    fastops.convert(ours := copy.deepcopy(plain), fuse=True)
    return ours.train(), plain.train(), output_of


@pytest.mark.parametrize(
    ("name", "endings"),
    [
        ("llama", ["RMSNorm", "MLP", "Attention", "DecoderLayer"]),
        ("qwen3", ["RMSNorm", "MLP", "Attention"]),
        ("gemma2", ["RMSNorm", "MLP", "Attention", "ForCausalLM"]),
        ("gpt2", ["NewGELUActivation"]),
        ("gpt_oss", ["RMSNorm", "Attention", "Experts"]),
    ],
)
def test_each_kind_of_chain_is_found_and_runs(name, endings):
    report, _ = architectures.compare(*language_model(name))
    for ending in endings:
        names = [name for name, kind in report.fused.items() if kind.endswith(ending)]
        parts = [part for name in names for part in _with_callees(report._chains[name])]
        assert any(getattr(part, "times_fused", 0) for part in parts), ending


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("name", ["llama", "qwen3", "gemma2", "mixtral"])
def test_gradient_checkpointing_recomputes_each_layer(name, reentrant):
    plain, output_of = language_model(name)
    fastops.convert(ours := copy.deepcopy(plain.train()), fuse=True)
    ours.gradient_checkpointing_enable({"use_reentrant": reentrant})
    runs = []
    for layer in ours.model.layers:
        layer.self_attn.register_forward_pre_hook(lambda *_: runs.append(1))
    for steps in (1, 2):
        with fastops.record() as calls:
            assert_alike(step(ours, output_of), step(plain, output_of))
        assert len(runs) == steps * 2 * len(ours.model.layers)
        assert any(call.op == "fuse_backward" for call in calls)


def test_a_subclass_such_as_fsdps_keeps_a_layers_chains(llama):
    ours, plain, output_of = llama
    launches = fused_launches(output_of, ours)
    for layer in ours.model.layers:
        layer.__class__ = type("Sharded", (type(layer),), {})
    assert fused_launches(output_of, ours) == launches
    assert_alike(step(ours, output_of), step(plain, output_of))


@pytest.mark.parametrize("name", ["gemma2", "deepseek_v3"])
def test_accelerate_makes_every_layer_a_unit_of_fsdp(name):
    from accelerate.utils import FullyShardedDataParallelPlugin

    model, _ = language_model(name)
    fastops.convert(model, fuse=True)
    plugin = FullyShardedDataParallelPlugin(auto_wrap_policy="transformer_based_wrap")
    plugin.set_auto_wrap_policy(model)
    units = [x for x in model.modules() if plugin.auto_wrap_policy(x, False, 0)]
    assert units == list(model.model.layers)


def test_lora(llama):
    peft = pytest.importorskip("peft")
    *models, output_of = llama
    launches = fused_launches(output_of, models[0])
    config = peft.LoraConfig(target_modules="all-linear", init_lora_weights=False, lora_dropout=0.1)
    adapted = []
    for model in models:
        torch.manual_seed(0)
        adapted.append(peft.get_peft_model(model, copy.deepcopy(config)).train())
    assert_alike(*(step(model, output_of) for model in adapted))
    assert fused_launches(output_of, adapted[0]) == launches


@pytest.mark.parametrize("has_adapters", [False, True])
def test_autocasts_casts_and_the_adapters_dropout_are_in_chains(has_adapters):
    plain, output_of = language_model("qwen3", use_cache=False)
    if has_adapters:
        peft = pytest.importorskip("peft")
        options = {"init_lora_weights": False, "lora_dropout": 0.1}
        config = peft.LoraConfig(target_modules="all-linear", **options)
        plain = peft.get_peft_model(plain.half(), config)
    report = fastops.convert(ours := copy.deepcopy(plain.train()), fuse=True)
    output_of = torch.autocast(DEVICE.type, torch.float16)(output_of)
    for _ in range(2):
        error = architectures.distance(step(ours, output_of), step(plain, output_of))
        assert error <= 10 * torch.finfo(torch.float16).eps
    attention = "torch.nn.functional.scaled_dot_product_attention"
    children = ["self.q_proj", "self.mlp", "self.gate_proj"]
    # Some versions of transformers decorate attention's forward, which then gets float32.
    if not hasattr(transformers.models.qwen3.modeling_qwen3.Qwen3Attention.forward, "__wrapped__"):
        children.append("self.self_attn")
    places = {"lora_A": 28} if has_adapters else dict.fromkeys([*children, attention], 4)
    for place, count in places.items():
        assert f"up to `{place}`: fused {count} times" in str(report)


def test_ten_steps_of_bert_with_dropout_follow_eagers_losses():
    config = architectures.tiny_config("bert")
    assert config.hidden_dropout_prob == 0.1
    plain = transformers.BertForMaskedLM(config).to(DEVICE).train()
    fastops.convert(ours := copy.deepcopy(plain), fuse=True)

    def losses(model):
        torch.manual_seed(0)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(10):
            tokens = torch.randint(2, VOCABULARY, (4, 16), device=DEVICE)
            (loss := model(tokens, labels=tokens).loss).backward()
            optimizer.step()
            optimizer.zero_grad()
            yield loss.item()

    with fastops.record() as calls:
        actual = list(losses(ours))
    torch.testing.assert_close(actual, list(losses(plain)), rtol=1e-5, atol=0)
    masks = sum(call.kernel == "dropout_mask" for call in calls)
    assert masks == 10 * (1 + 2 * config.num_hidden_layers)


def test_generation_with_a_cache(llama):
    *models, _ = llama
    prompt = torch.randint(2, VOCABULARY, (2, 5), device=DEVICE)
    with fastops.record() as calls:
        texts = [x.eval().generate(prompt, min_new_tokens=8, max_new_tokens=8) for x in models]
    assert torch.equal(*texts)
    assert len(calls) >= 8 * 9  # For each token: five norms, two gates and two rotations.


def test_saving(llama, tmp_path):
    ours, plain, output_of = llama
    ours.save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).to(DEVICE)
    assert type(loaded) is type(plain)
    assert torch.equal(output_of(loaded), output_of(plain))
    for restored in restored_copies(ours):
        assert torch.equal(output_of(restored), output_of(ours))
        assert fused_launches(output_of, restored) == fused_launches(output_of, ours)


def test_a_device_map_that_offloads(llama, tmp_path):
    from accelerate import dispatch_model

    ours, plain, output_of = llama
    here = 0 if DEVICE.type == "cuda" else "cpu"
    places = {f"model.{name}": here for name in ("embed_tokens", "layers.0", "norm", "rotary_emb")}
    dispatch_model(ours, places | {"model.layers.1": "disk", "lm_head": here}, offload_dir=tmp_path)
    with torch.no_grad():
        torch.testing.assert_close(output_of(ours), output_of(plain))
        assert fused_launches(output_of, ours) >= 9


@pytest.mark.falls_back
@pytest.mark.slow
def test_compiling_and_exporting(llama):
    ours, plain, _ = llama
    tokens = torch.randint(2, VOCABULARY, (2, 5), device=DEVICE)
    torch.compiler.reset()
    exported = torch.export.export(ours, (tokens,), {"use_cache": False}).module()
    for captured in (exported, torch.compile(ours, fullgraph=True, backend="aot_eager")):
        torch.testing.assert_close(captured(tokens, use_cache=False).logits, plain(tokens).logits)


def test_a_small_llama_converges_as_without_fastops(llama):
    *models, _ = llama
    tokens = (torch.arange(16, device=DEVICE) * 3 + torch.arange(4, device=DEVICE)[:, None]) % 32
    curves = []
    for model in models:
        optimizer, losses = torch.optim.AdamW(model.parameters(), lr=3e-3), []
        for _ in range(40):
            with torch.autocast(DEVICE.type, torch.bfloat16, enabled=DEVICE.type == "cuda"):
                loss = model(tokens, labels=tokens).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.detach())
        curves.append(torch.stack(losses))
    assert curves[0][-1] < curves[0][0] / 10
    torch.testing.assert_close(*curves, rtol=0.02, atol=0)


@pytest.mark.parametrize("keep_logits", [True, False])
@pytest.mark.parametrize("items", [None, 9])
@pytest.mark.parametrize("name", ["llama", "gemma2", "gpt2", "cohere", "granite", "mixtral"])
def test_the_loss_is_reached(name, items, keep_logits):
    options = {"num_items_in_batch": torch.tensor(items, device=DEVICE)} if items else {}
    output = architectures.compare_losses(language_model(name)[0], keep_logits, **options)
    assert not architectures.is_pytorchs(output.loss)
    assert (output.logits is None) != keep_logits


def test_the_logits_are_kept_with_their_values(llama):
    ours, plain, _ = llama
    tokens = torch.randint(2, VOCABULARY, (2, 12), device=DEVICE)
    outputs = [model(tokens, labels=tokens) for model in (ours, plain)]
    assert [architectures.is_pytorchs(x.loss) for x in outputs] == [False, True]
    torch.testing.assert_close(outputs[0].logits, outputs[1].logits)


def test_a_loss_module_that_forward_makes_is_reached():
    plain = transformers.BertForMaskedLM(architectures.tiny_config("bert")).to(DEVICE)
    report = fastops.convert(ours := copy.deepcopy(plain), fuse=True, keep_logits=False)
    tokens = torch.randint(2, VOCABULARY, (2, 12), device=DEVICE)
    assert_alike(*(step(x, lambda model: model(tokens, labels=tokens).loss) for x in (ours, plain)))
    assert "kept once, since the head is a transformers." in str(report)
    assert report._chains[""][-1].times_fused == 1


@pytest.mark.slow
def test_fine_tuning_with_the_trainer_follows_eagers_losses(tmp_path):
    skip_without_the_hub(name := "HuggingFaceTB/SmolLM2-135M")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    # Of unequal lengths, so that the Trainer's count of labels matters.
    texts = [
        "A kernel reads each byte once.",
        "Memory is slow, and arithmetic is fast by comparison.",
    ]
    data = [{"input_ids": ids, "labels": ids} for ids in tokenizer(texts).input_ids]
    arguments = transformers.TrainingArguments(
        tmp_path,
        max_steps=3,
        learning_rate=1e-4,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=2,
        gradient_checkpointing=True,
        logging_steps=1,
        save_strategy="no",
        dataloader_pin_memory=False,
        disable_tqdm=True,
    )

    def losses(**options):
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        report = fastops.convert(model, **options) if options else None
        trainer = transformers.Trainer(model, arguments, train_dataset=data)
        trainer.train()
        return [x["loss"] for x in trainer.state.log_history if "loss" in x], report

    expected, _ = losses()
    assert expected[-1] < expected[0] * 0.8
    for keep_logits in (True, False):
        actual, report = losses(fuse=True, keep_logits=keep_logits)
        assert report._chains[""][0].times_fused == 6  # The loss's chain, or else the head.
        assert actual == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "kind", "prompt"),
    [
        ("openai-community/gpt2", "AutoModelForCausalLM", "The shortest way to the station is"),
        ("google-t5/t5-small", "AutoModelForSeq2SeqLM", "translate English to German: It rains."),
    ],
)
@pytest.mark.slow
def test_real_weights_give_the_same_text(name, kind, prompt):
    skip_without_the_hub(name)
    model = getattr(transformers, kind).from_pretrained(name, dtype=torch.float32).to(DEVICE)
    inputs = transformers.AutoTokenizer.from_pretrained(name)(prompt, return_tensors="pt")
    expected = model.generate(**inputs.to(DEVICE), max_new_tokens=12, do_sample=False)
    fastops.convert(model, fuse=True)
    with fastops.record() as calls:
        actual = model.generate(**inputs, max_new_tokens=12, do_sample=False)
    assert torch.equal(actual, expected)
    assert any(call.op == "fuse" for call in calls)
