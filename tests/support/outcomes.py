"""What two runs must agree in."""

import json

from safetensors.torch import load_file


def findings(folder):
    """All of a run but its times and its memory."""
    result = json.loads((folder / "result.json").read_text())
    result["cost"] = {key: count for key, count in result["cost"].items() if key.endswith("passes")}
    result["averaging"].pop("members_seconds", None)
    selected = {
        (path.name, name): tensor.tolist()
        for path in (folder / "selected").glob("*.safetensors")
        for name, tensor in load_file(path).items()
    }
    confusion = (folder / "confusion.csv").read_text() if result["test_domain"] else None
    return result, (folder / "metrics.csv").read_text(), confusion, selected
