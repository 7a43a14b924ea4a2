"""A model as ONNX and for timm gives its own logits, by the lines that the export prints and no carom."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import timm
import torch
from PIL import ExifTags, Image
from safetensors.torch import save_file
from support.configs import composed

import carom
from carom.config.models import architecture_of
from carom.models import onnx_file, timm_file
from carom.models.exported import Model
from carom.models.settings import Tuning

GUIDE = Path(__file__).parents[2] / "docs/guides/export.md"
CLASSES = ["=Bike", 'lampe "é"', "Mug"]
CLIP = "arch=vit_b32 arch.image_size=64 +arch.options={depth:3,embed_dim:24}"
VIT = "arch.image_size=32 +arch.options={depth:2,embed_dim:16,num_heads:2}"
SIGLIP = f"arch=timm arch.model=vit_base_patch16_siglip_224 {VIT}"
DEIT = f"arch=timm arch.model=deit_tiny_distilled_patch16_224 {VIT}"
RESNET = "arch=resnet18 arch.image_size=32 +arch.options={channels:[8,8,8,8],layers:[1,1,1,1]}"
CONVNEXT = "arch=timm arch.model=test_convnext arch.image_size=64 arch.resize=native"
OPEN_CLIP = "arch=open_clip arch.model=ViT-B-32/openai arch.image_size=64 +arch.options={layers:2,width:64}"
TOWER = "arch=open_clip arch.model=RN50 arch.image_size=32 +arch.options={layers:[1,1,1,1],width:8}"
HEAD, LORA = Tuning("head"), Tuning("lora", blocks=1, rank=2)
FITTED = {"middle": (1, 2), "unit_features": True}
slow = pytest.mark.slow


def trained(overrides, tuning, **head):
    """A model in which everything that is tuned has moved."""
    arch = architecture_of(composed("experiment=paper", "arch.pretrained=false", *overrides.split()))
    model, random = Model(arch, None, tuning, CLASSES, **head), torch.Generator().manual_seed(0)
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            parameter.data += (0.05 if "backbone" in name else 0.5) * torch.randn(
                parameter.shape, generator=random
            )
    return model


def photos(count):
    random = np.random.RandomState(0)
    coarse = (random.randint(0, 256, (5, 4, 3), dtype=np.uint8) for _ in range(count))
    return [Image.fromarray(pixels).resize((90, 71)) for pixels in coarse]


def own_logits(model, images):
    return model(torch.stack([model.preprocess(image) for image in images])).detach()


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_fitted_model_as_onnx_describes_itself_and_takes_any_batch(command):
    (model := trained(CLIP, LORA, **FITTED)).save("model.safetensors")
    outcome = command("export", "model.safetensors")
    assert outcome.code == 0, outcome.err
    assert sorted(path.name for path in Path().iterdir()) == ["model.onnx", "model.safetensors"]
    onnx.checker.check_model("model.onnx")
    assert b"site-packages" not in Path("model.onnx").read_bytes()
    for count in (1, 5):
        pixels = [np.asarray(image.resize((64, 64), Image.Resampling.BILINEAR)) for image in photos(count)]
        names = {"images": np.stack(pixels).transpose(0, 3, 1, 2).astype(np.float32)}
        exec(outcome.out.partition("To use it:")[2], names)
        np.testing.assert_allclose(names["logits"], own_logits(model, photos(count)), atol=2e-4)
    assert names["classes"] == CLASSES
    assert names["session"].get_inputs()[0].shape == ["batch", 3, 64, 64]
    described = json.loads(names["session"].get_modelmeta().custom_metadata_map["preprocessing"])
    assert (described["size"], described["resize"]) == (64, "squash, bilinear")
    # Its own file may be replaced: the next complaint is about the source.
    assert "no file absent.safetensors" in command("export", "absent.safetensors", "-o", "model.onnx").err


@pytest.mark.parametrize(
    ("arch", "tuning", "head"),
    [
        ("arch=tiny", Tuning("deep", 2), {}),
        (SIGLIP, Tuning("shallow", 2), {}),
        (RESNET, Tuning("full"), FITTED),
    ],
)
@slow
def test_other_tunings_run_in_onnxruntime(arch, tuning, head):
    (model := trained(arch, tuning, **head)).save("model.onnx")
    images = torch.stack([model.preprocess(image) for image in photos(4)]).float().numpy()
    [logits] = onnxruntime.InferenceSession("model.onnx").run(None, {"images": images})
    np.testing.assert_allclose(logits, own_logits(model, photos(4)), atol=2e-4)


@pytest.mark.parametrize(
    ("arch", "tuning", "head", "whole"),
    [
        ("arch=tiny", Tuning("lora", rank=2), {}, True),
        (CLIP, Tuning("full", blocks=1), {}, True),
        (RESNET, Tuning("norm"), {}, True),
        (DEIT, LORA, {}, True),
        (OPEN_CLIP, HEAD, {}, True),
        (CLIP, LORA, {"unit_features": True}, False),
        (CLIP, HEAD, FITTED, False),
        (CLIP, LORA, FITTED, False),
        (SIGLIP, LORA, {"middle": (1,), "unit_features": True}, False),
        (CONVNEXT, HEAD, FITTED, False),
    ],
)
def test_the_printed_lines_give_the_logits_in_timm(command, arch, tuning, head, whole):
    (model := trained(arch, tuning, **head)).save("model.safetensors")
    outcome = command("export", "model.safetensors", "-o", "it's.pth")
    assert outcome.code == 0, outcome.err
    names = {"image": photos(1)[0]}
    exec(outcome.out.partition("To use it:")[2], names)
    torch.testing.assert_close(names["logits"], own_logits(model, photos(1)), atol=2e-4, rtol=0)
    saved = names["saved"]
    assert (saved["classes"], saved["head"] is None) == (CLASSES, whole)
    timm.create_model(**saved["timm"]).load_state_dict(saved["state_dict"])


@pytest.mark.parametrize("ending", ["pth", pytest.param("onnx", marks=slow)])
def test_a_turned_and_transparent_photo_is_read_as_carom_reads_it(ending):
    """By the lines in the timm file, and by the guide's for ONNX."""
    (model := trained(CLIP, HEAD, **FITTED)).save(f"model.{ending}")
    [photo], exif = photos(1), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    photo.putalpha(Image.linear_gradient("L").resize(photo.size))
    photo.save("photo.jpg", "PNG", exif=exif)
    if ending == "pth":
        lines = torch.load("model.pth")["usage"]
    else:
        lines = GUIDE.read_text(encoding="utf-8").split("```python")[1].split("```")[0].replace("224", "64")
    exec(lines, names := {"image": Image.open("photo.jpg")})
    np.testing.assert_allclose(
        torch.as_tensor(names["logits"]).detach(), own_logits(model, ["photo.jpg"]), atol=2e-4
    )


@slow
def test_the_timm_file_needs_no_carom():
    (model := trained(CLIP, LORA, **FITTED)).save("model.pt")
    photos(1)[0].save("photo.png")
    start = "import sys; sys.modules['carom'] = None; from PIL import Image; image = Image.open('photo.png')"
    program = "\n".join([start, torch.load("model.pt")["usage"], "print(logits.tolist())"])
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    np.testing.assert_allclose(json.loads(done.stdout), own_logits(model, photos(1)), atol=2e-4)


def test_saving_leaves_the_model_as_it_was_and_may_replace_its_own_file():
    model = trained("arch=tiny", LORA).double()
    before, random = own_logits(model, photos(1)), torch.get_rng_state()
    for name in ("model.pth", "model.safetensors") * 2:
        model.save(name)
    assert torch.equal(own_logits(model, photos(1)), before)
    assert (model.head.weight.requires_grad, torch.equal(torch.get_rng_state(), random)) == (True, True)


@pytest.mark.parametrize(
    ("arch", "tuning", "cause"),
    [("arch=tiny", Tuning("deep", 2), "adds prompt tokens"), (TOWER, HEAD, "built by open_clip")],
)
def test_what_timm_cannot_load_is_pointed_to_onnx(arch, tuning, cause):
    with pytest.raises(carom.InputError, match=f"{cause}.*FILE.onnx"):
        trained(arch, tuning).save("model.pth")
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("name", "module"), [("model.pth", timm_file), pytest.param("model.onnx", onnx_file, marks=slow)]
)
def test_a_conversion_with_other_logits_replaces_nothing(monkeypatch, name, module):
    Path(name).touch()
    monkeypatch.setattr(module, "merged_backbone", lambda model: model.features.backbone)
    with pytest.raises(carom.InputError, match="differ from the model's"):
        trained("arch=tiny", LORA).save(name)
    assert [(path.name, path.read_bytes()) for path in Path().iterdir()] == [(name, b"")]


def test_a_model_beyond_one_onnx_file_is_refused(monkeypatch):
    monkeypatch.setattr(onnx_file, "_MOST_BYTES", 1000)
    with pytest.raises(carom.InputError, match="one ONNX file holds 2"):
        trained("arch=tiny", HEAD).save("model.onnx")


def test_no_file_of_another_kind_is_replaced():
    save_file({"weight": torch.ones(2)}, "theirs.safetensors")
    torch.save({"state_dict": {"weight": torch.ones(2)}}, "theirs.pth")
    onnx.save(
        onnx.helper.make_model(onnx.helper.make_graph([], "g", [], []), producer_name="x"), "theirs.onnx"
    )
    Path("notes.pt").write_text("carom_format")
    model = trained("arch=tiny", HEAD)
    for path, content in [(path, path.read_bytes()) for path in Path().iterdir()]:
        with pytest.raises(carom.InputError, match="exists and is not"):
            model.save(path)
        assert path.read_bytes() == content
