"""Zero-shot logits against open_clip's."""

import csv
import json
from pathlib import Path

import open_clip
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from sklearn.datasets import load_sample_image
from support.configs import architecture
from support.trees import make_tree

import carom
from carom.data.resizing import Resize
from carom.models.backbones.build import build_backbone
from carom.models.backbones.locate import locate_weights
from carom.models.classifier import Classifier
from carom.models.heads import text_head
from carom.models.settings import Tuning

PROMPTS = ["a sketch of a Bike", "a sketch of a Desk Lamp", "a sketch of a Mug"]


def random_clip(name):
    config = open_clip.get_model_config(architecture(name).text_model)
    config["text_cfg"]["layers"] = 2
    config["vision_cfg"]["layers"] = 1
    torch.manual_seed(1)
    clip = open_clip.CLIP(**config, init_logit_scale=4.0).eval().requires_grad_(False)
    for parameter in clip.parameters():
        if parameter.ndim == 1:
            parameter += 0.1 * torch.randn_like(parameter)
    return clip


@pytest.fixture
def has_logits_of(train, command):
    def check(clip, *model):
        make_tree(Path("tree"), ["a", "b"])
        zero_shot = ["method=zero_shot", "template=a sketch of a {}", "arch.image_size=224"]
        run = train("dataset=folder", "dataset.root=tree", *model, *zero_shot)
        assert (len(run.result["candidates"]), run.result["cost"]["batch_gradient_passes"]) == (1, 0)
        with (run.folder / "metrics.csv").open() as file:
            assert len(list(csv.DictReader(file))) == 1
        assert command("export", "runs", "-o", "model.safetensors").code == 0

        ours = carom.load_model("model.safetensors")
        images = [Image.open(path) for path in sorted(Path("tree/b").glob("*/000.png"))]
        squash = open_clip.image_transform(224, False, resize_mode="squash", interpolation="bilinear")
        expected, _ = clip.get_logits(torch.stack(list(map(squash, images))), open_clip.tokenize(PROMPTS))
        found = ours(torch.stack(list(map(ours.preprocess, images))))
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)

    return check


@pytest.mark.parametrize(
    "name", ["vit_b32", *(pytest.param(n, marks=pytest.mark.slow) for n in ("vit_b16", "vit_l14"))]
)
def test_a_zero_shot_run_has_open_clips_logits(has_logits_of, name):
    save_file((clip := random_clip(name)).state_dict(), "clip")
    has_logits_of(clip, f"arch={name}", "arch.pretrained=clip", "+arch.options.depth=1")
    Path("clip").unlink()


@pytest.mark.slow
def test_openais_own_weights_give_open_clips_logits(has_logits_of):
    try:
        weights = locate_weights(architecture("vit_b32"), download=True, text=True)
    except carom.InputError as error:
        pytest.skip(str(error))
    clip = open_clip.create_model("ViT-B-32-quickgelu", pretrained=str(weights))
    has_logits_of(clip.eval().requires_grad_(False), "arch=vit_b32")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["vit_b32", "vit_b16", "vit_l14"])
def test_the_fast_path_gives_open_clips_features_on_openais_weights(name):
    try:
        weights = locate_weights(arch := architecture(name), download=True, text=True)
    except carom.InputError as error:
        pytest.skip(str(error))
    photograph = Image.fromarray(load_sample_image("flower.jpg"))
    with torch.device("meta"):
        clip = open_clip.CLIP(**open_clip.get_model_config(arch.text_model))
    clip.load_state_dict(load_file(weights), assign=True)
    with torch.no_grad():
        expected = clip.float().eval().encode_image(open_clip.image_transform(224, False)(photograph)[None])
    pixels = torch.tensor(Resize(224, 1.0, "bicubic")(photograph)).permute(2, 0, 1)[None]
    found = Classifier(build_backbone(arch, weights), Tuning("head"), 2).frozen(pixels)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


def test_a_text_tower_under_transformers_names(tmp_path):
    weights = (clip := random_clip("vit_b32")).state_dict()
    names = {
        "token_embedding": "embeddings.token_embedding",
        "positional_embedding": "embeddings.position_embedding.weight",
        "transformer.resblocks": "encoder.layers",
        "ln_final": "final_layer_norm",
        "ln_": "layer_norm",
        ".attn.": ".self_attn.",
        "c_fc": "fc1",
        "c_proj": "fc2",
    }
    saved = {
        "text_projection.weight": weights.pop("text_projection").T,
        "logit_scale": weights.pop("logit_scale"),
    }
    for key, tensor in weights.items():
        if not key.startswith("visual."):
            for old, new in names.items():
                key = key.replace(old, new)
            parts = zip("qkv", tensor.chunk(3), strict=True) if "in_proj_" in key else [("", tensor)]
            saved |= {
                f"text_model.{key.replace('in_proj_', f'{letter}_proj.')}": part for letter, part in parts
            }
    save_file({key: tensor.contiguous().clone() for key, tensor in saved.items()}, path := tmp_path / "clip")
    head = text_head(architecture("vit_b32"), path, ["Bike", "Desk_Lamp", "Mug"], "a sketch of a {}")
    expected = clip.encode_text(open_clip.tokenize(PROMPTS), normalize=True) * clip.logit_scale.exp()
    torch.testing.assert_close(head, expected, atol=1e-4, rtol=0)
    path.unlink()


def test_weights_without_a_text_tower_are_refused(tmp_path):
    save_file({"visual.proj": torch.ones(1)}, tmp_path / "vision")
    with pytest.raises(carom.InputError, match="no text tower"):
        text_head(architecture("vit_b32"), tmp_path / "vision", ["a"], "{}")


def test_class_ids_get_their_words_and_other_words_are_noticed(train, monkeypatch):
    asked = []

    def head(_arch, _weights, classes, templates):
        asked.append((list(classes), templates))
        return torch.zeros(2, 512)

    monkeypatch.setattr("carom.api.assemble.text_head", head)
    make_tree(Path("tree"), ["a", "b"], ["c01", "n07753592"])
    Path("tree/a/classnames.txt").write_text("c01 green apple\n")
    clip = "arch=vit_b32 +arch.options={depth:1,embed_dim:12} arch.pretrained=false method=zero_shot"
    overrides = [
        "dataset=folder",
        "dataset.root=tree",
        *clip.split(),
        "template=[a photo of a {}, art of a {}]",
    ]
    outcome = train(*overrides)
    assert asked == [(["green apple", "banana"], ["a photo of a {}", "art of a {}"])]
    assert json.loads((outcome.folder / "data.json").read_text())["classes"] == ["c01", "n07753592"]
    assert "already finished" in train(*overrides).out
    Path("tree/a/classnames.txt").write_text("c01 pear\n")
    assert "other words for the classes" in train(*overrides).err
