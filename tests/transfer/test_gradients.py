import weakref

import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from support.configs import architecture

from carom.models.backbones.build import build_backbone
from carom.models.classifier import Classifier
from carom.models.settings import Tuning
from carom.transfer.mixing.gradients import feature_slopes, per_sample_gradients, streamed_variance
from carom.transfer.prompt_files import PROMPTS


@pytest.mark.parametrize("tuning", ["deep", "shallow"])
def test_per_sample_gradients_equal_a_loops(tuning):
    torch.manual_seed(0)
    model = Classifier(
        build_backbone(architecture("tiny", image_size=8), None), Tuning(tuning, 3), 4
    ).double()
    torch.nn.init.normal_(model.head.weight)
    images, labels = torch.randint(256, (5, 3, 8, 8), dtype=torch.uint8), torch.tensor([0, 3, 1, 1, 2])
    prompt = model.get_parameter(PROMPTS)
    losses = [
        F.cross_entropy(model(image[None]), label[None]) for image, label in zip(images, labels, strict=True)
    ]
    looped = torch.stack([torch.autograd.grad(loss, prompt)[0] for loss in losses])
    slopes = (model(images).softmax(1) - F.one_hot(labels)) @ model.head.weight

    def features_of(copies):
        return torch.func.functional_call(model, {PROMPTS: copies}, (images,), {"with_features": True})[1]

    assert looped.flatten(2).abs().amax(2).min() > 1e-6
    torch.testing.assert_close(
        per_sample_gradients(features_of, prompt, slopes), looped, atol=1e-12, rtol=1e-9
    )


@pytest.mark.parametrize("well_specified", [True, False])
def test_at_an_optimum_the_variance_is_the_hessians_diagonal_if_the_model_is_right(well_specified):
    torch.manual_seed(0)
    inputs, head = torch.randn(100_000, 6).double(), 2 * torch.randn(3, 6).double()

    def features(prompt):
        return torch.tanh(inputs * prompt[0, ..., 0, :] + prompt[0, ..., 1, :])

    prompt = torch.tensor([[[1.0] * 6, [0.3] * 6]]).double()
    # The wrong labels come from a head that no prompt can imitate.
    truth = features(prompt) @ head.T * (1 if well_specified else 8)
    labels = torch.multinomial(truth.softmax(1), 1)[:, 0]

    def loss(prompt):
        return F.cross_entropy(features(prompt) @ head.T, labels)

    optimizer = torch.optim.LBFGS([prompt.requires_grad_()], max_iter=60, line_search_fn="strong_wolfe")
    optimizer.step(lambda: (optimizer.zero_grad(), value := loss(prompt), value.backward())[1])
    diagonal = torch.autograd.functional.hessian(loss, prompt).view(12, 12).diagonal()
    slopes = ((features(prompt) @ head.T).softmax(1) - F.one_hot(labels)) @ head
    variance = streamed_variance(per_sample_gradients(features, prompt, slopes).split(9999))
    error = float((variance.flatten() / diagonal - 1).abs().max())
    assert error < 0.05 if well_specified else error > 0.2


def test_the_streamed_variance_is_exact_far_from_zero_and_keeps_no_batch():
    torch.manual_seed(0)
    values, alive = 1e7 + torch.randn(50, 2, 3).double(), weakref.WeakValueDictionary()

    def batches():
        for number, part in enumerate(values.split([1, 7, 20, 21, 1])):
            assert len(alive) <= 1
            alive[number] = batch = part.clone()
            yield batch

    torch.testing.assert_close(streamed_variance(batches()), (values - 1e7).var(0), rtol=1e-8, atol=0)


def test_slopes_are_those_of_scikit_learns_head_on_the_other_folds():
    torch.manual_seed(0)
    labels = torch.arange(3).repeat_interleave(10)
    # Wider than long, so that a head fitted to all would leave no slope.
    features = 3 + 5 * torch.randn(30, 40).double() + labels[:, None]
    centred = features - features.mean(0)
    scale = centred.square().sum(1).mean().sqrt()
    x, own = F.pad(centred / scale, (0, 1), value=1.0), torch.arange(30) % 5 == 2
    peer = LogisticRegression(C=100, fit_intercept=False, tol=1e-10, max_iter=999).fit(x[~own], labels[~own])
    surprise = torch.tensor(peer.predict_proba(x[own])) - F.one_hot(labels[own])
    wanted = surprise @ torch.tensor(peer.coef_)[:, :-1] / scale
    torch.testing.assert_close(feature_slopes(features, labels, 3)[own], wanted, atol=1e-4, rtol=1e-2)
