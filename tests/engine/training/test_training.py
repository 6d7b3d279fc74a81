from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

from convscope import presets
from convscope.engine import ConvscopeError, Scene
from convscope.engine.analysis.attribution import compute_gradient_times_input
from convscope.engine.analysis.prediction import compute_scene_loss
from convscope.engine.inference import evaluate
from convscope.engine.layers import Dense, Dropout
from convscope.engine.loading.datasets import build_default_recipe, select_sample
from convscope.engine.training.dataset import Dataset, Samples
from convscope.engine.training.model import TrainableNetwork
from convscope.engine.training.recipe import Recipe
from convscope.engine.training.run import DivergedError, Run
from convscope.presets import datasets
from convscope.presets.datasets import get_dataset_registry
from tests.support.networks import graph_strategy, scene_strategy
from tests.support.sampling import full_run_only, get_sample_count

DIGITS = datasets.load_preset_dataset("digits")
# the layers that graph optimization affects
OPTIMIZED_LAYER_TYPES = ["conv", "relu", "maxpool", "avgpool"]
NETWORK = "conv 4 | relu | maxpool 2 | conv 4 k=2 | tanh | dense 10 | softmax"


def train_to_completion(recipe="epochs=2", network=NETWORK, frozen_layers=(), scene=None):
    run = Run(
        scene or datasets.untrained(DIGITS, network),
        DIGITS,
        Recipe().with_overrides(recipe),
        frozen_layers,
    )
    list(run.steps())
    return run


@pytest.mark.parametrize(
    "recipe",
    [
        "optimiser=adam rate=0.003",
        "optimiser=adam rate=0.003 decay=0.01 batch=100",
        "optimiser=momentum rate=0.05 decay=0.01",
        "optimiser=sgd rate=0.1 schedule=constant",
    ],
)
def test_weights_match_pytorch_after_every_step(recipe):
    from tests.support import pytorch

    torch, recipe = pytorch.torch, Recipe(epochs=1).with_overrides(recipe)
    scene = datasets.untrained(DIGITS, NETWORK)
    run, params = Run(scene, DIGITS, recipe), pytorch.convert_params_to_tensors(scene)
    parameters = [tensor for layer_params in params for tensor in layer_params.values()]
    if recipe.optimiser == "adam":
        optimizer = torch.optim.Adam(parameters, recipe.rate, weight_decay=recipe.decay)
    else:
        momentum = 0.9 * (recipe.optimiser == "momentum")
        optimizer = torch.optim.SGD(parameters, recipe.rate, momentum, weight_decay=recipe.decay)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, run.total_steps)
    order = torch.tensor(np.random.default_rng([0, 0]).permutation(len(DIGITS.train)))
    x, labels = torch.tensor(DIGITS.train.images / 16), torch.tensor(DIGITS.train.labels)
    for step, indices in enumerate(order.split(recipe.batch), 1):
        optimizer.zero_grad()
        logits = pytorch.forward(scene.layers, x[indices], params)[-2]
        pytorch.F.cross_entropy(logits, labels[indices]).backward()
        optimizer.step()
        if recipe.schedule == "cosine":
            schedule.step()
        list(run.steps(step))
        for actual, reference in zip(run.model.scene().all_params, params, strict=True):
            for name in actual:
                np.testing.assert_allclose(actual[name], reference[name].detach(), atol=5e-5)


@settings(max_examples=get_sample_count(150))
@given(
    scene_strategy(4)
    | scene_strategy(4, OPTIMIZED_LAYER_TYPES)
    | graph_strategy(OPTIMIZED_LAYER_TYPES)
)
def test_training_gradients_match_scene_gradients(body):
    scene = body.spliced(len(body.layers) + 1, 0, Dense(3))
    scene = scene.with_layers([Dropout(0) if x.has_train_mode else x for x in scene.layers])
    model = TrainableNetwork(scene)
    batch = Samples(scene.input[None], np.array([1]), 1).build_batches(
        np.array([[0]]), model.image_size
    )[0]
    loss, _correct_count = model.backpropagate(batch, np.array([1]))
    expected, logit_gradient = compute_scene_loss(scene, 1)
    assert loss == pytest.approx(expected, rel=1e-3, abs=1e-5)
    model.weights[...] = model.gradient
    for actual, reference in zip(
        model.scene().all_params, scene.gradients(logit_gradient[:, 0])[1:], strict=True
    ):
        for name in reference:
            np.testing.assert_allclose(
                actual[name], reference[name], 1e-3, 1e-4 * (1 + abs(reference[name]).max())
            )


@pytest.mark.parametrize(
    "network", ["conv 2 | maxpool 2 | conv 2 | relu | maxpool 2", "conv 2 stride=3 | avgpool 2"]
)
def test_cropping_unused_rows_preserves_logits(network):
    scene = datasets.untrained(datasets.load_preset_dataset("mnist"), f"{network} | dense 10")
    model = TrainableNetwork(scene)
    assert model.image_size < (28, 28)
    samples = datasets.load_preset_dataset("mnist").validation.select(slice(1))
    first = np.hstack(list(model.create_evaluation_model().iterate_logits(samples)))[:, 0]
    np.testing.assert_allclose(first, scene.output, atol=1e-6)


def test_run_is_deterministic_across_rewind():
    run = train_to_completion("epochs=3 shift=1")
    weights = run.model.weights.copy()
    assert (train_to_completion("epochs=3 shift=1").model.weights == weights).all()
    assert (train_to_completion("epochs=3 shift=1 seed=1").model.weights != weights).any()
    run.rewind()
    run.rewind()
    assert (run.epoch, len(run.curve_points)) == (1, 1)
    list(run.steps(run.step + 7))
    list(run.steps())
    assert (run.model.weights == weights).all()


def test_frozen_layer_keeps_float64_weights():
    scene = datasets.untrained(DIGITS, "conv 1 | relu | dense 10").with_params(
        1, weight=presets.kernel("box")
    )
    after = train_to_completion("epochs=1 decay=0.1", frozen_layers=[1], scene=scene).model.scene()
    assert (after.params(1)["weight"] == 1 / 9).all()
    assert (after.params(3)["weight"] != scene.params(3)["weight"]).any()


def test_divergence_restores_last_checkpoint():
    run = Run(
        datasets.untrained(DIGITS, "dense 30 | dense 10"), DIGITS, Recipe("sgd", 0.1, "constant")
    )
    list(run.steps(run.batches_per_epoch))
    checkpoint_weights, run.recipe = run.model.weights.copy(), replace(run.recipe, rate=1e6)
    with pytest.raises(DivergedError, match="Lower the learning rate"):
        list(run.steps())
    assert (run.model.weights == checkpoint_weights).all() and np.isfinite(run.curve_points).all()


def test_validation_split_is_stratified_and_disjoint():
    labels = np.repeat([0, 1, 2], [50, 10, 25])
    data = Dataset.from_samples("", "abc", Samples(np.arange(85).reshape(-1, 1, 1, 1), labels))
    assert np.bincount(data.validation.labels).tolist() == [10, 2, 5]
    assert sorted([*data.train.images.ravel(), *data.validation.images.ravel()]) == list(range(85))


def test_batch_offsets_translate_each_image():
    batch = DIGITS.train.build_batches(np.array([[0, 1]]), (8, 8), np.array([[1, -2], [0, 0]]))[0]
    assert (batch[..., 0] == DIGITS.train.translate_images(1, -2).get_image(0)).all()
    assert (batch[..., 1] == DIGITS.train.get_image(1)).all()


@full_run_only
def test_default_recipe_reaches_98_percent_on_digits():
    run = Run(
        datasets.untrained(DIGITS), DIGITS, build_default_recipe(get_dataset_registry(), DIGITS)
    )
    list(run.steps(should_validate=False))
    assert evaluate(run.model.scene(), DIGITS).accuracy == run.evaluation.accuracy >= 0.98


@pytest.mark.parametrize(
    ("name", "min_accuracy"),
    [("digits", 0.98), ("mnist", 0.97), ("fashion", 0.83), ("figures", 0.97)],
)
def test_trained_preset_reaches_accuracy_and_matches_batched_predictions(name, min_accuracy):
    scene, data = presets.load_preset_scene(f"{name}-cnn"), datasets.load_preset_dataset(name)
    evaluation = evaluate(scene, data)
    assert evaluation.accuracy >= min_accuracy
    assert np.trace(evaluation.compute_confusion_matrix(len(data.classes))) == len(
        data.validation
    ) - len(evaluation.find_misclassified())
    for index in range(0, len(data.validation), 97):
        assert (
            select_sample(get_dataset_registry(), scene, data, index).output.argmax()
            == evaluation.predictions[index]
        )


@pytest.mark.parametrize("text", ["rate=0", "batch=1.5", "optimiser=adma", "speed=2", "epochs="])
def test_invalid_recipe_is_rejected(text):
    with pytest.raises(ConvscopeError):
        Recipe().with_overrides(text)


def test_gradient_times_input_sums_to_logit_margin_in_linear_network():
    scene = Scene.build("conv 2 | dense 4", DIGITS.train.get_image(0))
    assert compute_gradient_times_input(scene).sum() == pytest.approx(
        scene.output.max() - scene.output.mean()
    )


def test_run_refuses_regression_targets():
    scene = Scene.build("linear 2", np.zeros((2, 2))).with_task("regression")
    samples = Samples(np.zeros((4, 1, 2, 2)), np.ones((4, 2)), 1)
    with pytest.raises(ConvscopeError, match=r"task is regression.* not trained"):
        Run(scene, Dataset("targets", (), samples, samples), Recipe())
