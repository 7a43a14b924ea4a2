import argparse
import logging
import os
import re
from collections import defaultdict, deque
from pathlib import Path

import numpy as np
import open_clip
import pytest
import timm
import torch
from omegaconf import OmegaConf
from safetensors.torch import save_file
from support.configs import architecture

from carom import InputError
from carom.models.backbones.build import build_backbone
from carom.models.backbones.locate import locate_weights
from carom.models.backbones.weights import load_weights, read_weights
from carom.models.classifier import Classifier
from carom.models.settings import Tuning

OPEN_CLIP_NAMES = {"vit_b32": "ViT-B-32", "vit_b16": "ViT-B-16", "vit_l14": "ViT-L-14"}


def random_clip(name, layers):
    """open_clip's own architecture, with a token text tower and no tensor left at 0 or 1."""
    config = open_clip.get_model_config(f"{OPEN_CLIP_NAMES[name]}-quickgelu")
    config["text_cfg"] |= {"layers": 1, "vocab_size": 8}
    config["vision_cfg"]["layers"] = layers
    torch.manual_seed(0)
    clip = open_clip.CLIP(**config).eval().requires_grad_(False)
    for parameter in clip.visual.parameters():
        if parameter.ndim == 1:
            parameter += 0.1 * torch.randn_like(parameter)
    return clip


def save_as_transformers(weights, path):
    """Under the names and shapes that transformers 5.27 gives a CLIPModel's image tower."""
    outer = {
        "class_embedding": "embeddings.class_embedding",
        "positional_embedding": "embeddings.position_embedding.weight",
        "conv1": "embeddings.patch_embedding",
        "ln_pre": "pre_layrnorm",
        "ln_post": "post_layernorm",
        "transformer.resblocks": "encoder.layers",
    }
    inner = {"ln_": "layer_norm", ".attn.": ".self_attn.", "c_fc": "fc1", "c_proj": "fc2"}
    saved = {"visual_projection.weight": weights.pop("visual.proj").T, "logit_scale": weights["logit_scale"]}
    for key in [key for key in weights if key.startswith("visual.")]:
        name = key.replace("visual.", "vision_model.")
        for old, new in (outer | inner).items():
            name = name.replace(old, new)
        if "in_proj_" in name:
            parts = zip("qkv", weights[key].chunk(3), strict=True)
            saved |= {name.replace("in_proj_", f"{letter}_proj."): part for letter, part in parts}
        else:
            saved[name] = weights[key]
    save_file({key: tensor.contiguous().clone() for key, tensor in saved.items()}, path)


def load(name, path, **changes):
    arch = architecture(name, pretrained=str(path), **changes)
    return build_backbone(arch, locate_weights(arch, download=False))


@pytest.mark.parametrize(
    ("name", "layers", "save"),
    [
        ("vit_b32", 2, save_file),
        ("vit_b32", 2, save_as_transformers),
        ("vit_b16", 2, torch.save),
        ("vit_l14", 2, save_file),
    ],
)
def test_clip_from_a_file_gives_open_clips_features(tmp_path, name, layers, save):
    clip, path = random_clip(name, layers), tmp_path / "weights"
    save(clip.state_dict(), path)
    backbone = load(name, path, options={"depth": layers})
    images = torch.randint(256, (2, 3, 224, 224), dtype=torch.uint8)
    mean, std = (
        torch.tensor(v).view(3, 1, 1) for v in (open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD)
    )
    # With no prompts and no head, what is left of our model is CLIP's image encoder.
    model = Classifier(backbone, Tuning("head"), classes=2)
    model.head = torch.nn.Identity()
    torch.testing.assert_close(
        model(images), clip.encode_image((images / 255 - mean) / std), atol=1e-4, rtol=0
    )
    path.unlink()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "size", "norm", "first"),
    [
        ("dinov2_s", 518, 50.0679, [-2.5518, 1.2544, 1.3777, -3.0934, -0.4614, -0.3386]),
        ("vit_b16_in1k", 224, 25.6400, [0.9620, -1.0319, 0.6230, -0.3530, -1.2058, 1.5233]),
    ],
)
def test_hub_weights_give_the_class_token_that_transformers_gives(name, size, norm, first):
    """The values are transformers 5.27's, for this input at the weights' own image size."""
    arch = architecture(name, image_size=size)
    image = torch.sin(torch.arange(3 * size**2, dtype=torch.float64) / 997).float().view(1, 3, size, size)
    feature = build_backbone(arch, locate_weights(arch, download=True))(image)[0]
    assert [feature.norm().item(), *feature[:6].tolist()] == pytest.approx([norm, *first], abs=1e-3)


@pytest.fixture
def tiny_weights():
    return build_backbone(architecture("tiny"), None).state_dict()


@pytest.mark.parametrize(
    "wrap",
    [
        lambda weights: weights,
        lambda weights: {
            "state_dict": {f"module.{key}": tensor for key, tensor in weights.items()},
            "epoch": 3,
        },
        lambda weights: {"model": weights | {"head.weight": torch.ones(9, 32), "head.bias": torch.ones(9)}},
    ],
    ids=["bare", "a DataParallel checkpoint", "with a classifier"],
)
def test_timm_weights_load_from_a_folder(tmp_path, tiny_weights, wrap):
    weights = {key: tensor + 1 for key, tensor in tiny_weights.items()}
    torch.save(wrap(weights), tmp_path / "pytorch_model.bin")
    torch.testing.assert_close(load("tiny", tmp_path).state_dict(), weights)
    assert load("tiny", tmp_path, image_size=12).pos_embed.shape == (1, 10, 32)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: w.pop("blocks.1.mlp.fc1.bias"), "blocks.1.mlp.fc1.bias is missing"),
        (lambda w: w.update({"blocks.2.norm1.bias": torch.ones(32)}), "has no place"),
        (lambda w: w.update({"norm.bias": torch.ones(31)}), "norm.bias has another shape"),
        (lambda w: w.update({"patch_embed.proj.weight": torch.ones(32, 3, 8, 8)}), "patch embedding"),
    ],
)
def test_another_models_weights_are_refused(tmp_path, tiny_weights, change, message):
    change(tiny_weights)
    save_file(tiny_weights, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=message):
        load("tiny", tmp_path)


@pytest.mark.parametrize(
    "write",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"),
        lambda path: path.write_bytes(b"\xff\0\0\0\0\0\0\0{cut short"),
        lambda path: torch.save(torch.nn.Linear(2, 2), path),
    ],
    ids=["empty", "a Git LFS pointer", "cut short", "a pickled module"],
)
def test_a_file_that_is_not_a_state_dict_is_refused(tmp_path, write):
    write(tmp_path / "weights.pt")
    with pytest.raises(InputError, match=r"weights\.pt cannot be read"):
        load("tiny", tmp_path / "weights.pt")


SMALL = {"img_size": 8, "patch_size": 4, "embed_dim": 16, "depth": 2, "num_heads": 2}
VIT = "vit_tiny_patch16_224"


def trained(name=VIT, seed=0, **options):
    """timm's model with a classifier, and with no tensor that another seed's has too."""
    torch.manual_seed(seed)
    model = timm.create_model(name, num_classes=3, **options).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    return model


def loaded(content, folder, name=VIT, **options):
    torch.save(content, folder / "file.pt")
    with torch.device("meta"):
        backbone = timm.create_model(name, **{"num_classes": 0} | options)
    load_weights(backbone, folder / "file.pt", name)
    return backbone.eval()


def prefixed(prefix, weights):
    return {prefix + key: tensor for key, tensor in weights.items()}


@pytest.fixture(scope="module")
def pair():
    """The state dicts of two backbones that differ."""
    states = [trained(seed=seed, **SMALL).state_dict() for seed in (0, 1)]
    return [{key: value for key, value in state.items() if not key.startswith("head.")} for state in states]


class Settings(dict):
    pass


class Slotted:
    __slots__ = ("rate",)

    def __init__(self):
        self.rate = 0.1

    def __getstate__(self):
        return None, {"rate": self.rate}


class Calls:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


HYPERPARAMETERS = {
    "args": argparse.Namespace(output=Path("out"), betas=(0.9, 0.99)),
    "best": np.float64(0.9),
    "counts": {np.int64(1): np.arange(3)},
    "config": OmegaConf.create({"optimizer": {"lr": 0.1}, "sizes": [1, 2]}),
    "hyper_parameters": Settings(lr=0.1, root=Path("data")),
    "history": defaultdict(list, loss=deque([1.0, 0.5])),
    "optimizer": {"state": {0: {"exp_avg": torch.ones(2)}}},
}
CHECKPOINTS = {
    "Lightning": lambda w, _: {"state_dict": prefixed("model.", w) | {"loss.weight": torch.ones(3)}},
    "any prefix": lambda w, _: prefixed("my.own.trunk.", w) | {"my.classifier.bias": torch.ones(3)},
    "any dict": lambda w, _: {"epoch": 1, "nets": {"encoder": w, "probe": {"bias": torch.ones(3)}}},
    "PyTorch's tutorial": lambda w, _: {"model_state_dict": w, "loss": torch.tensor(0.5)},
    "timm": lambda w, ema: {"state_dict_ema": ema, "state_dict": w, "args": argparse.Namespace(lr=1)},
    "an average beside it": lambda w, ema: prefixed("ema.module.", ema) | prefixed("net.", w),
    "an average alone": lambda w, _: {"model_ema": w},
    "a teacher beside the model": lambda w, teacher: {"teacher": teacher, "model": w},
    "compiled": lambda w, _: prefixed("net._orig_mod.module.", w),
    "compiled by block": lambda w, _: {re.sub(r"(\.\d\.)", r"\1_orig_mod.", k): v for k, v in w.items()},
    "hyper-parameters": lambda w, _: {"state_dict": w, **HYPERPARAMETERS},
    "an object with slots": lambda w, _: {"state_dict": w, "schedule": Slotted()},
}


@pytest.mark.parametrize("kind", CHECKPOINTS)
def test_a_trainers_checkpoint_gives_the_trained_model(tmp_path, pair, kind):
    backbone = loaded(CHECKPOINTS[kind](*pair), tmp_path, **SMALL)
    torch.testing.assert_close(dict(backbone.state_dict()), pair[0], atol=0, rtol=0)
    assert read_weights(tmp_path / "file.pt").keys() == pair[0].keys()


def test_a_checkpoint_in_the_format_before_zip_loads(tmp_path, pair):
    content = {"model": pair[0], "args": argparse.Namespace(lr=1), "best": np.float64(0.9)}
    torch.save(content, tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    torch.testing.assert_close(read_weights(tmp_path / "old.pth"), pair[0])


def test_a_choice_between_models_is_said_or_refused(tmp_path, pair, caplog):
    with caplog.at_level(logging.INFO):
        loaded({"state_dict": pair[0], "state_dict_ema": pair[1]}, tmp_path, **SMALL)
    assert "state_dict.* is used, and not state_dict_ema.*" in caplog.text
    both = {"student": prefixed("module.backbone.", pair[0]), "teacher": prefixed("backbone.", pair[1])}
    with pytest.raises(InputError, match=r"student\.backbone\.\*, teacher\.backbone\.\*"):
        loaded(both, tmp_path, **SMALL)


def test_no_pickled_call_beside_the_tensors_is_made(tmp_path, pair):
    mark = tmp_path / "executed"
    loaded({"state_dict": pair[0], "args": Calls(open, (str(mark), "w"))}, tmp_path, **SMALL)
    for call in (Calls(os.mkdir, (str(mark),)), Calls(Path.touch, (mark,))):
        with pytest.raises(InputError, match="without running pickled code"):
            loaded({"state_dict": pair[0], "args": call}, tmp_path, **SMALL)
    assert not mark.exists()
    assert "io.open" not in str(torch.serialization.get_safe_globals())


def test_domainbeds_model_gives_its_featurizer(tmp_path):
    options = {"channels": (8, 8, 8, 8)}
    resnet, algorithm = trained("resnet18", **options), torch.nn.Module()
    resnet.fc = torch.nn.Identity()
    algorithm.featurizer = torch.nn.ModuleDict({"network": resnet})
    algorithm.classifier = torch.nn.Linear(8, 7)
    algorithm.network = torch.nn.Sequential(algorithm.featurizer, algorithm.classifier)
    content = {"model_hparams": {"lr": np.float64(1e-4)}, "model_dict": algorithm.state_dict()}
    images = torch.randn(2, 3, 32, 32)
    torch.testing.assert_close(loaded(content, tmp_path, "resnet18", **options)(images), resnet(images))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("deit_tiny_distilled_patch16_224", SMALL),
        ("deit3_small_patch16_224", SMALL),
        ("vit_base_patch16_siglip_224", SMALL),
        ("test_convnext", {}),
        ("test_efficientnet", {}),
    ],
)
@pytest.mark.parametrize("prefix", ["", "net.", "module.visual.trunk."])
def test_timms_other_models_load_without_their_classifiers(tmp_path, name, options, prefix):
    model, images = trained(name, **options), torch.randn(2, 3, *[options.get("img_size", 32)] * 2)
    backbone = loaded(prefixed(prefix, model.state_dict()), tmp_path, name, **options)
    wanted = model.forward_head(model.forward_features(images), pre_logits=True)
    torch.testing.assert_close(backbone(images), wanted)


def test_open_clips_checkpoint_gives_the_whole_model_and_its_image_tower_loads_alone(tmp_path):
    vision = {"layers": 2, "width": 16, "head_width": 8, "patch_size": 4, "image_size": 8}
    clip = open_clip.CLIP(6, vision, {"layers": 1, "width": 8, "heads": 1, "vocab_size": 8}).eval()
    images, state = torch.randn(2, 3, 8, 8), dict(clip.state_dict())
    for content in (
        prefixed("net.", clip.visual.state_dict()),
        {"state_dict": prefixed("module.clip.", state)},
    ):
        backbone = loaded(content, tmp_path, "vit_base_patch32_clip_224", num_classes=6, **SMALL)
        torch.testing.assert_close(backbone(images), clip.encode_image(images))
    for expected in ((), state, clip.visual.state_dict(), [key for key in state if "visual" not in key]):
        torch.testing.assert_close(read_weights(tmp_path / "file.pt", expected), state)


@pytest.mark.parametrize(
    ("name", "prefix", "blocks"),
    [
        (VIT, "", {"blocks": "layers", "norm1": "layernorm_before", "norm2": "layernorm_after"}),
        (VIT, "net.vit.", {"blocks": "layers", "norm1": "layernorm_before", "norm2": "layernorm_after"}),
        (
            "vit_small_patch14_dinov2",
            "",
            {"blocks": "encoder.layer", r"ls(\d).gamma": r"layer_scale\1.lambda1"},
        ),
    ],
)
def test_a_state_dict_of_transformers_5_loads(tmp_path, name, prefix, blocks):
    """The names are those that transformers 5.27 has in memory."""
    names = blocks | {
        "cls_token": "embeddings.cls_token",
        "pos_embed": "embeddings.position_embeddings",
        "patch_embed.proj": "embeddings.patch_embeddings.projection",
        r"^norm\.": "layernorm.",
        "attn.proj": "attention.o_proj",
        "head": "classifier",
    }
    model, state = trained(name, **SMALL), {}
    for key, tensor in model.state_dict().items():
        for old, new in names.items():
            key = re.sub(old, new, key)
        parts = zip("qkv", tensor.chunk(3), strict=True) if "qkv" in key else [("", tensor)]
        state |= {key.replace("attn.qkv", f"attention.{letter}_proj"): part for letter, part in parts}
    model.reset_classifier(0)
    backbone = loaded(prefixed(prefix, state), tmp_path, name, **SMALL)
    torch.testing.assert_close(backbone.state_dict(), model.state_dict())


@pytest.mark.parametrize(
    ("content", "shown", "blames_arch"),
    [
        (lambda: prefixed("net.", trained(**SMALL | {"depth": 1}).state_dict()), "net.cls_token", True),
        (lambda: trained("resnet18", channels=(8, 8, 8, 8)).state_dict(), "conv1.weight", True),
        (lambda: {"state_dict": {"adapter.down": torch.ones(2, 16)}}, "adapter.down", False),
        (lambda: {"stem.kernel": torch.ones(16, 3, 4, 4)}, "stem.kernel", False),
    ],
    ids=["another depth", "another family", "an adapter", "unknown names"],
)
def test_a_refusal_shows_the_files_keys_and_blames_arch_only_for_another_model(
    tmp_path, content, shown, blames_arch
):
    with pytest.raises(InputError, match=f"The file has {shown}") as refusal:
        loaded(content(), tmp_path, **SMALL)
    assert ("Check arch=" in str(refusal.value)) == blames_arch
