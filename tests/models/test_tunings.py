import pytest
import torch
import torchvision
from safetensors.torch import load_file
from support.configs import architecture

from carom import InputError
from carom.models.backbones.build import build_backbone, empty_backbone
from carom.models.backbones.locate import locate_weights
from carom.models.classifier import Classifier
from carom.models.settings import Tuning


@pytest.mark.parametrize(
    ("name", "tuning", "expected"),
    [
        ("vit_b16_in1k", Tuning("shallow", 10), 10 * 768),
        ("vit_b16_in1k", Tuning("head"), 0),
        ("vit_b16_in1k", Tuning("norm"), 25 * 2 * 768),
        ("vit_b16_in1k", Tuning("full"), 85_798_656),
        ("resnet18", Tuning("norm"), 9_600),
        ("resnet18", Tuning("full"), 11_176_512),
        ("resnet50", Tuning("norm"), 53_120),
        ("resnet50", Tuning("full"), 23_508_032),
    ],
)
def test_what_each_tuning_trains_besides_the_head(name, tuning, expected):
    model = Classifier(empty_backbone(architecture(name)).requires_grad_(False), tuning, 7)
    assert sum(p.numel() for p in model.features.parameters() if p.requires_grad) == expected


@pytest.mark.parametrize(
    ("name", "real"),
    [
        ("resnet18", False),
        *(pytest.param(name, True, marks=pytest.mark.slow) for name in ("resnet18", "resnet50")),
    ],
)
def test_a_resnet_is_torchvisions_with_statistics_that_training_leaves_alone(tmp_path, name, real):
    torch.manual_seed(0)
    theirs, images = torchvision.models.get_model(name), torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8)
    if real:
        theirs.load_state_dict(load_file(path := locate_weights(architecture(name), download=True)))
    else:
        theirs(torch.randn(4, 3, 32, 32))
        torch.save(
            {k: v for k, v in theirs.state_dict().items() if "tracked" not in k}, path := tmp_path / "r"
        )
    ours = Classifier(build_backbone(architecture(name), path), Tuning("norm"), 2).train()
    ours.head = theirs.fc = torch.nn.Identity()
    normalise = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    torch.testing.assert_close(ours(images), theirs.eval()(normalise(images / 255)), atol=1e-4, rtol=1e-4)
    with pytest.raises(InputError, match="not those of"):
        build_backbone(architecture({"resnet18": "resnet50", "resnet50": "resnet18"}[name]), path)
