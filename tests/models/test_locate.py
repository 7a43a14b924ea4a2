"""Weights that cannot be had are an error, never a random start."""

from types import SimpleNamespace

import pytest
from huggingface_hub.errors import LocalEntryNotFoundError
from support.configs import architecture

from carom import InputError
from carom.models.backbones.locate import locate_weights, weights_digest


def test_a_failed_download_names_the_weights_the_cause_and_the_remedy(monkeypatch):
    def unreachable(*_):
        raise ConnectionError("No route to host")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", unreachable)
    with pytest.raises(InputError, match=r"some/weights .*No route to host.*arch\.pretrained=PATH"):
        locate_weights(architecture("vit_b32", hub="some/weights"), download=True)


def test_a_mirrors_404_for_one_file_name_leads_to_the_next(monkeypatch):
    def mirror(repository, name):
        if (repository, name) == ("some/weights", "pytorch_model.bin"):
            return name
        missing = OSError("404 Not Found")
        missing.response = SimpleNamespace(status_code=404)
        raise LocalEntryNotFoundError("Check your connection") from missing

    monkeypatch.setattr("huggingface_hub.hf_hub_download", mirror)
    assert locate_weights(architecture("tiny", hub="some/weights", pretrained=True), True).suffix == ".bin"
    with pytest.raises(InputError, match="no weights under other/weights"):
        locate_weights(architecture("tiny", hub="other/weights", pretrained=True), True)


def test_nothing_is_downloaded_when_that_is_forbidden(monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_: pytest.fail("downloaded"))
    with pytest.raises(InputError, match="download=false"):
        locate_weights(architecture("vit_b32", hub="some/weights"), download=False)


@pytest.mark.parametrize(("name", "message"), [("absent.pt", "does not exist"), ("", "holds none of")])
def test_a_path_without_weights(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        locate_weights(architecture("vit_b32", pretrained=str(tmp_path / name)), download=True)


def test_tiny_has_no_pretrained_weights():
    with pytest.raises(InputError, match="no pretrained weights"):
        locate_weights(architecture("tiny", pretrained=True), download=True)


def test_a_local_file_is_known_by_its_content(tmp_path):
    for name, content in (("a", b"one"), ("b", b"one"), ("c", b"two")):
        (tmp_path / name).write_bytes(content)
    assert weights_digest(tmp_path / "a") == weights_digest(tmp_path / "b") != weights_digest(tmp_path / "c")
