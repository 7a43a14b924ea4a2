"""A user's program that calls every name which the first release exported."""

from pathlib import Path

import torch
import torch.nn.functional as F

import carom


def figures():
    def wave(*shape, phase=0.0):
        steps = torch.arange(torch.Size(shape).numel(), dtype=torch.float64)
        return (0.37 * steps**1.5 + phase).sin().view(shape)

    model = torch.nn.Sequential(torch.nn.Linear(4, 5), torch.nn.Tanh(), torch.nn.Linear(5, 3)).double()
    for place, parameter in enumerate(model.parameters()):
        parameter.data.copy_(wave(*parameter.shape, phase=place))
    labels = torch.arange(30) % 3
    source, target = [(wave(30, 4), labels)], [(wave(30, 4) + 0.5, labels)]
    trajectory = carom.explore(model, F.cross_entropy, source, K=3, delta_loss=0.1, bounces=3, hvp="exact")
    assert isinstance(trajectory, carom.Trajectory)
    assert issubclass(carom.InputError, ValueError)
    analysis = carom.analyze(model, F.cross_entropy, source * 15, target, parts="alignment", K=3, hvp="exact")
    features, variances = wave(2, 30, 4) + 0.3 * labels[:, None], wave(2, 2, 3, 4).exp()
    exported = carom.load_model("model.safetensors")
    images = torch.stack([exported.preprocess(path) for path in sorted(Path("images/c").rglob("000.png"))])
    return {
        "walls": [*trajectory.losses, trajectory.threshold, *trajectory.parameters(-1).tolist()],
        "alignment": [row["krylov"] for row in analysis["alignment"].tables["curves"]],
        "theory": [carom.random_subspace_gain(10, 1000), carom.RandomCosine(10, 1000).mean],
        "split": carom.domainbed_split(20, 1, 2)[1].tolist(),
        "h_scores": [float(score(features[0], labels)) for score in (carom.h_score, carom.h_score_loo)],
        "alignment_loss": [float(carom.alignment_loss(torch.tensor([0.3, 0.7]).double(), variances))],
        "weights": carom.mixture_weights(features, labels, variances).tolist(),
        "logits": exported(images).flatten().tolist(),
    }
