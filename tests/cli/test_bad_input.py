"""A mistake ends in one message that names it, before any training."""

import re
from pathlib import Path

import pytest
from support.trees import make_tree

MISTAKES = {
    "K=0": "K must be a whole number of at least 1, not 0",
    "K=2.5": "K must be a whole number",
    "K=0 method=erm": "K must be",
    "delta_loss=0": "delta_loss must be a finite number, greater than 0",
    "delta_loss=-0.1": "delta_loss must be",
    "h=0": "h must be a finite number, greater than 0",
    "h=nan": "h must be",
    "lr=fast": "lr must be",
    "seed=-1": "seed must be",
    "search=newton": "one of interpolate, golden",
    "warmup=boa": "must be a minibatch method",
    "warmup=diwa": "must be a minibatch method",
    "method=coral batch_size=1": "coral needs a batch_size of at least 2",
    "method=dann val_domain=handwritten": "dann needs at least 2 source domains, and digits leaves 1",
    "method=group_dro method.eta=-1": "GroupDRO's eta must be a finite number, 0 or greater, not -1",
    "method.middles=2": "method.middles must be true or false",
    "weight_decay=-1": "weight_decay must be",
    "optimizer=lion": "(?s)lion.*adamw",
    "+optimizer.momentum=0.9": "takes no momentum",
    "scheduler.warmup=100": "scheduler.warmup must be a fraction, from 0 to below 1, not 100",
    "trainer.num_nodes=2": "torchrun --nnodes=2",
    "method=swad method.end_patience=0": "end_patience must be",
    "method=diwa method.of=erm": "method.of must list",
    "method=erm method._target_=no.Such": "cannot be imported",
    "method=zero_shot": "need CLIP's text tower, and tiny has none",
    "head_init=random": "head_init must be one of zero, text",
    "template=photo": "template must hold {}",
    "arch=resnet18 tuning=deep": "needs a transformer",
    "tuning=head +tuning.tokens=3": "has no prompts",
    "val_domain=mars": "no domain 'mars'",
    "val_domain=handwritten test_domain=Handwritten": "are both handwritten",
    "sweep=everything": "(?s)everything.*leave_one_out",
    "sweep=K sweep.K=3": "sweep.K must be a list",
    "warmup=adam": "adam",
    "warmup.rho=-1": "rho must be",
    "test_domain=mars": "no domain 'mars'. Its domains are handwritten, synthetic_photo, synthetic_print",
    "dataset=pacs data_dir=nowhere": "pacs is not at .*nowhere/PACS.*CAROM_DATA",
    "dataset=pacs dataset.root=.": "holds no dataset",
    "dataset=pacs dataset.root=nowhere dataset.download=true": "nowhere: no such file or folder",
    "dataset=folder dataset.layout=zip": "dataset.layout must be one of auto, tree",
    "dataset=folder dataset.class_map=dog": "dataset.class_map must look like",
    "dataset=folder dataset.class_map={a:[b]}": "dataset.class_map must look like",
    "dataset=folder dataset.domains=[a]": "two or more different domains",
    "dataset=folder dataset.skip_unreadable=2": "must be true or false",
    "dataset.class_map={1:7}": "digits is built in",
    "cache_gb=-1": "cache_gb must be",
    "dataset=folder": "Pass dataset.root=PATH",
    "dataset=pax": "(?s)pax.*office_home",
    "arch=vit_l14 arch.image_size=100": "does not fit the 14-pixel patches of vit_l14.*98 or 112",
    "arch=vit_b32 arch.hub=some/weights": "arch.pretrained=false for random weights",
    "arch.pretrained=nowhere.pt": "nowhere.pt, which does not exist",
    "trainer.accelerator=cuda": "PyTorch finds none",
    "trainer.accelerator=auto trainer.devices=[3]": "PyTorch finds none",
    "trainer.accelerator=tpu": "trainer.accelerator must be one of",
    "trainer.devices=200": "the most is 16",
    "method=GroupDRO": "(?s)and_mask.*Did you mean method=group_dro",
    "dataset=OfficeHome": "Did you mean dataset=office_home",
    "arch=ViT-B/32": "Did you mean arch=vit_b32",
    "method=nothing": r"zero_shot\s*$",
    "method=irm method.irm_lambda=3": "no such key in the chosen groups. The command's --help",
    "bounce=3": "'bounce'.*no such key",
    "pacs": "'pacs' is not an override",
    "--cfg job -m": "Leave out -m",
    "K=5,10": "--multirun",
}


def assert_refused(outcome, message):
    assert outcome.code == 1
    assert outcome.err.startswith("error: ")
    assert re.search(message, outcome.err), outcome.err
    assert not list(Path().rglob("*.ckpt"))


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_single_run(train, monkeypatch, mistake):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    assert_refused(train(*mistake.split()), MISTAKES[mistake])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("K=3,0", "K must be"),
        ("dataset=digits,pacs data_dir=nowhere", "pacs is not at"),
        ("test_domain=handwritten,mars", "no domain 'mars'"),
        ("trainer.devices=1,200", "the most is 16"),
    ],
)
def test_a_sweep_finds_the_mistake_in_its_last_job_before_its_first(train, mistake, message):
    assert_refused(train(*mistake.split(), "-m"), message)


def test_an_output_dir_that_is_a_file(train):
    Path("taken").write_text("mine")
    assert_refused(train(into="taken"), "taken")
    assert Path("taken").read_text() == "mine"


@pytest.mark.parametrize("name", ["my data (copy)", "données", "2024_01", "a=b", "x[1]"])
def test_a_path_is_taken_as_typed(train, name):
    make_tree(Path(name), ["a", "b"])
    assert train("dataset=folder", f"dataset.root={name}", "method=erm", into=f"{name} runs").result


def test_a_tilde_that_the_shell_left_alone_is_the_home_folder(train, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(make_tree(tmp_path / "home" / "tree", ["a", "b"]).parent))
    assert train("dataset=folder", "dataset.root=~/tree", "method=erm", "-m", into="~/runs").code == 0
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    assert len(list(tmp_path.glob("home/runs/**/result.json"))) == 2


@pytest.mark.parametrize(
    ("second", "message"), [("two", "its own dataset.name"), ("two/a", "at least two domains")]
)
def test_a_sweep_over_folders_that_cannot_work(train, second, message):
    make_tree(Path("one"), ["a", "b"])
    make_tree(Path("two"), ["a", "b"])
    assert_refused(train("dataset=folder", f"dataset.root=one,{second}", "-m"), message)
