import pytest
import torch
import torch.nn.functional as F
from support.configs import architecture
from torch.utils.flop_counter import FlopCounterMode

from carom.models.backbones.build import build_backbone, empty_backbone
from carom.models.classifier import Classifier
from carom.models.settings import Tuning

SMALL = {"embed_dim": 24, "depth": 3, "num_heads": 2}


def plain_logits(model, images):
    """Prompts as usually written: appended to every image, run through timm's block, and replaced."""
    vit = model.features.backbone
    mean, std = (torch.tensor(vit.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    x = vit.norm_pre(vit._pos_embed(vit.patch_embed((images / 255 - mean) / std)))
    tokens, prompts = x.shape[1], list(model.features.prompts)
    for block in vit.blocks:
        if prompts:
            x = torch.cat([x[:, :tokens], prompts.pop(0).expand(len(x), -1, -1)], dim=1)
        x = block(x)
    return model.head(vit.forward_head(vit.norm(x)))


def small_model(name, patches, tuning="deep"):
    arch = architecture(name)
    backbone = build_backbone(architecture(name, image_size=patches * arch.patch_size, options=SMALL), None)
    torch.manual_seed(0)
    for parameter in backbone.parameters():
        if parameter.ndim == 1:
            # Biases of 0 and scales of 1 would hide a step that is left out.
            parameter += 0.3 * torch.randn_like(parameter)
    model = Classifier(backbone, Tuning(tuning, 10), classes=5)
    model.head.reset_parameters()
    return model, patches * arch.patch_size


@pytest.mark.parametrize("name", ["vit_b32", "vit_l14", "dinov2_s", "vit_b16_in1k"])
@pytest.mark.parametrize("tuning", ["deep", "shallow"])
def test_logits_and_gradients_are_those_of_the_plain_form(name, tuning):
    model, size = small_model(name, patches=3, tuning=tuning)
    images, labels = torch.randint(256, (4, 3, size, size), dtype=torch.uint8), torch.randint(5, (4,))
    trainable = [p for p in model.parameters() if p.requires_grad]
    ours, plain = (
        (logits, torch.autograd.grad(F.cross_entropy(logits, labels), trainable))
        for logits in (model(images), plain_logits(model, images))
    )
    torch.testing.assert_close(ours, plain, atol=1e-5, rtol=1e-4)
    assert all(layer.any() for layer in ours[1][0]), "every block's prompts matter"


def test_under_bf16_on_a_cpu_attention_stays_in_float32(monkeypatch):
    model, size = small_model("dinov2_s", patches=3)
    images, attend, kinds = torch.randint(256, (4, 3, size, size)), F.scaled_dot_product_attention, set()
    exact = model(images)

    def watched(*arguments):
        kinds.add((attended := attend(*arguments)).dtype)
        return attended

    monkeypatch.setattr(F, "scaled_dot_product_attention", watched)
    with torch.autocast("cpu", torch.bfloat16):
        rounded = model(images)
    assert kinds == {torch.float32}
    assert 1e-4 < (rounded - exact).norm() / exact.norm() < 0.03


def test_no_arithmetic_is_spent_on_outputs_that_are_thrown_away():
    model, size = small_model("vit_b16_in1k", patches=3)
    with FlopCounterMode(display=False) as counter:
        model(torch.zeros(4, 3, size, size))
    # Multiply-adds in units of width²: keys and values take 2, the query and projection 2, the MLP 8.
    tokens, width = 3 * 3 + 1, SMALL["embed_dim"]
    # The last block costs one token's worth, and its 2 heads' scores and means over 10 more.
    per_image, prompts, last_attention = 2 * tokens * 12 + 12, 2 * 10 * 2, 2 * 2 * (tokens + 10) * width
    counts = counter.get_flop_counts()["Global"]
    linear = sum(count for op, count in counts.items() if str(op).endswith("mm"))
    assert linear == 2 * ((4 * per_image + prompts) * width**2 + 4 * last_attention + 4 * width * 5)


@pytest.mark.parametrize(
    ("classes", "base", "large"),
    [
        (5, 94_725, 249_605),
        (7, 95_751, 251_143),
        (65, 125_505, 295_745),
        (10, 97_290, 253_450),
        (345, 269_145, 511_065),
    ],
)
def test_clip_has_the_papers_trainable_counts(classes, base, large):
    for name, expected in (("vit_b32", base), ("vit_b16", base), ("vit_l14", large)):
        model = Classifier(
            empty_backbone(architecture(name)).requires_grad_(False), Tuning("deep", 10), classes
        )
        assert sum(p.numel() for p in model.parameters() if p.requires_grad) == expected


def test_prompts_start_uniform_within_their_bound():
    prompts = Classifier(
        empty_backbone(architecture("vit_b16")), Tuning("deep", 10), 7
    ).features.prompts.detach()
    bound = (6 / (3 * 16**2 + 768)) ** 0.5
    assert 0.999 * bound < prompts.abs().max() <= bound
    assert float(prompts.std()) == pytest.approx(bound / 3**0.5, rel=0.02)
