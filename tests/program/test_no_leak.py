"""Nothing about the held-out domain reaches the trajectory or the `source_val` choice."""

import shutil
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from support.trees import make_tree


def swap_labels(domain):
    for old, new in (("Bike", "spare"), ("Mug", "Bike"), ("Desk_Lamp", "Mug"), ("spare", "Desk_Lamp")):
        (domain / old).rename(domain / new)


def replace_images(domain):
    shutil.rmtree(domain)
    make_tree(domain.parent, [domain.name], classes=["Mug", "Bike", "Desk_Lamp"], images=7)


def what_training_decided(outcome):
    with safe_open(outcome.folder / "selected" / "source_val.safetensors", "pt") as file:
        chosen = int(file.metadata()["step"]), {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    trajectory = torch.load(outcome.folder / "billiard.ckpt", weights_only=True)["trajectory"]
    assert len(trajectory["walls"]) == 4
    return chosen, trajectory["table"], trajectory["walls"]


@pytest.mark.parametrize("change", [swap_labels, replace_images])
def test_changing_the_target_changes_only_its_scores(train, learnable, change):
    before = train(*learnable, "test_domain=b", into="before")
    change(Path("tree/b"))
    after = train(*learnable, "test_domain=b", into="after")
    torch.testing.assert_close(what_training_decided(before), what_training_decided(after), atol=0, rtol=0)
    assert (
        after.result["target_accuracy"]["source_val"] < 0.5 < before.result["target_accuracy"]["source_val"]
    )


def test_the_same_change_to_a_source_is_seen(train, learnable):
    before = train(*learnable, "test_domain=b", into="before")
    swap_labels(Path("tree/a"))
    after = train(*learnable, "test_domain=b", into="after")
    assert before.result["billiard"]["walls"] != after.result["billiard"]["walls"]
