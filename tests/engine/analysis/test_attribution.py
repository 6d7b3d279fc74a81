import numpy as np
import pytest

from convscope import presets
from convscope.engine import Scene, from_torch
from convscope.engine.analysis import attribution, gradient_ascent
from convscope.engine.core.tasks import Task

TARGET = 2


@pytest.fixture
def models():
    torch = pytest.importorskip("torch")
    torch.manual_seed(1)
    nn = torch.nn
    body = nn.Sequential(
        nn.Conv2d(3, 5, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(5, 6, 3), nn.SiLU()
    )
    model = nn.Sequential(body, nn.Flatten(), nn.Linear(6 * 5 * 5, 4)).double()
    x = torch.rand(1, 3, 16, 16, dtype=torch.double)
    return torch, model, x, from_torch(nn.Sequential(model, nn.Softmax(1)), x)


def get_final_map(maps):
    return list(filter(None, maps))[-1].values


@pytest.mark.parametrize("depth", [1, 3, 5])
def test_grad_cam_matches_autograd(models, depth):
    torch, model, x, scene = models
    maps = model[0][:depth](x)
    (gradient,) = torch.autograd.grad(model[1:](model[0][depth:](maps))[0, TARGET], maps)
    expected = (gradient.mean((2, 3), keepdim=True) * maps).sum(1).relu()[0].detach()
    np.testing.assert_allclose(
        get_final_map(attribution.compute_grad_cam(scene, TARGET, depth)), expected, atol=1e-12
    )


def test_saliency_and_integrated_gradients_match_autograd(models):
    torch, model, x, scene = models
    path = (x * ((torch.arange(32.0) + 0.5) / 32).view(-1, 1, 1, 1).double()).requires_grad_()
    model(path)[:, TARGET].sum().backward()
    actual = get_final_map(attribution.compute_integrated_gradients(scene, TARGET))
    np.testing.assert_allclose(actual, (x[0] * path.grad.mean(0)).sum(0), atol=1e-12)
    assert actual.sum() == pytest.approx((model(x) - model(0 * x))[0, TARGET].item(), abs=2e-3)
    (gradient,) = torch.autograd.grad(model(x.requires_grad_())[0, TARGET], x)
    actual = get_final_map(attribution.compute_saliency(scene, TARGET))
    np.testing.assert_allclose(abs(actual), gradient[0].abs().amax(0), atol=1e-12)


def test_occlusion_equals_logit_drop(models):
    torch, model, x, scene = models
    occluded = x.clone()
    occluded[0, :, 4:6, 10:12] = torch.quantile(x[0].flatten(1), 0.5, dim=1).view(3, 1, 1)
    logit_drop = (model(x) - model(occluded))[0, TARGET].item()
    np.testing.assert_allclose(
        get_final_map(attribution.compute_occlusion(scene, TARGET))[4:6, 10:12], logit_drop
    )


def test_fgsm_changes_prediction_and_maximization_raises_activation():
    scene = start = presets.load_preset_scene("fashion-cnn")
    for _step in range(4):
        if scene.output.argmax() == start.output.argmax():
            scene = scene.with_input(
                Task(gradient_ascent.compute_fgsm_step(scene, int(start.output.argmax()))).wait()
            )
    assert scene.output.argmax() != start.output.argmax()
    assert abs(scene.input - start.input).max() < 0.161
    means = [result[1] for result in gradient_ascent.maximize_activation(start, 6, 3) if result]
    assert means[-1] > 2 * max(means[0], start.values[6][3].mean())


def test_activation_maximization_blurs_the_gradient_of_a_photo():
    weight = np.zeros((1, 64, 64))
    weight[0, 32, 32] = 1
    scene = Scene.build("conv 1 k=64", np.zeros((64, 64)), {1: {"weight": weight[None]}})
    steps = filter(None, gradient_ascent.maximize_activation(scene, 1, 0))
    change = next(steps)[0] != next(steps)[0]
    assert change.sum() == change[0, 30:35, 30:35].sum() == 25  # two passes of a 3x3 kernel
