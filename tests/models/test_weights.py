import open_clip
import pytest
import torch
from safetensors.torch import save_file
from support.configs import architecture

from carom import InputError
from carom.models.backbones.build import build_backbone
from carom.models.backbones.locate import locate_weights
from carom.models.classifier import Classifier
from carom.models.settings import Tuning

OPEN_CLIP_NAMES = {"vit_b32": "ViT-B-32", "vit_b16": "ViT-B-16", "vit_l14": "ViT-L-14"}


def random_clip(name, layers):
    """open_clip's own architecture, with a token text tower and no tensor left at 0 or 1."""
    config = open_clip.get_model_config(f"{OPEN_CLIP_NAMES[name]}-quickgelu")
    config["text_cfg"] |= {"layers": 1, "vocab_size": 8}
    config["vision_cfg"]["layers"] = layers or config["vision_cfg"]["layers"]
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
        *(pytest.param(name, None, save_file, marks=pytest.mark.slow) for name in OPEN_CLIP_NAMES),
    ],
)
def test_clip_from_a_file_gives_open_clips_features(tmp_path, name, layers, save):
    clip, path = random_clip(name, layers), tmp_path / "weights"
    save(clip.state_dict(), path)
    backbone = load(name, path, options={"depth": layers} if layers else {})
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
