"""Train mode: batch norm, dropout, random flips and data parallelism."""

import gc

import numpy as np
import psutil
import pytest

from convscope.engine import ConvscopeError
from convscope.engine.inference import evaluate
from convscope.engine.layers import Dropout
from convscope.engine.layers.base import BatchShard
from convscope.engine.ops.buffers import Buffers
from convscope.engine.training import data_parallel, model
from convscope.engine.training.recipe import Recipe
from convscope.engine.training.run import Run
from convscope.presets import datasets
from tests.support.networks import build_random_graph

DIGITS = datasets.load_preset_dataset("digits")
RESIDUAL = (
    "conv 4 pad=1 | batchnorm | relu as x | conv 4 pad=1 | batchnorm momentum=0.3 | add x | relu"
    " | maxpool 2 | dense 12 | batchnorm | dense 10"
)
NETWORKS = {
    "residual": RESIDUAL,
    "unused rows": "conv 4 k=2 | batchnorm | relu | maxpool 2 | dense 10",
    "reused buffers": "conv 2 | conv 32 k=1 | conv 32 k=5 | dense 10",
    "fused pooling": "conv 4 k=2x3 pad=1 fill=reflect | maxpool 3x2 as x | add x | dense 10",
    "fused pooling without a bias": "conv 8 k=2 stride=2 dilation=2 bias=no | maxpool 2 | dense 10",
    "a U-Net": "conv 3 pad=1 | relu as x | maxpool 2 | upsample 2 | concat x | dense 10",
    "a gate": "conv 4 | silu as x | gap | dense 4 | hardsigmoid | mul x | scale | dense 10",
    "tied layers": (
        "conv 2 | conv 2 pad=1 as c | batchnorm momentum=none as b | relu | conv 2 pad=1 tie=c"
        " | batchnorm momentum=none tie=b | conv 2 pad=1 tie=c:weight | relu | maxpool 2"
        " | scale train=bias | select 1,0,1 | clip min=-0.5 | gmp | dense 10"
    ),
}


def create_run(network=RESIDUAL, recipe="", frozen_layers=(), data=DIGITS):
    return Run(
        datasets.untrained(data, network), data, Recipe().with_overrides(recipe), frozen_layers
    )


def assert_training_matches_pytorch(scene, batch):
    from tests.support import pytorch

    torch, params = pytorch.torch, pytorch.convert_params_to_tensors(scene)
    run = Run(scene, DIGITS, Recipe("momentum", 0.02, "constant", 1, batch, decay=0.1))
    parameters = list(
        {
            tensor: 0
            for layer_params in params
            for tensor in layer_params.values()
            if tensor.requires_grad
        }
    )
    optimizer = torch.optim.SGD(parameters, 0.02, 0.9, weight_decay=0.1)
    order = torch.tensor(np.random.default_rng([0, 0]).permutation(len(DIGITS.train)))
    x, labels = torch.tensor(DIGITS.train.images / 16), torch.tensor(DIGITS.train.labels)
    for indices in order.split(batch)[:3]:
        optimizer.zero_grad()
        logits = pytorch.forward(scene.layers, x[indices], params, training=True)[-1]
        pytorch.F.cross_entropy(logits, labels[indices]).backward()
        optimizer.step()
    list(run.steps(3))
    for actual, expected in zip(run.model.scene().all_params, params, strict=True):
        for name in actual:
            np.testing.assert_allclose(actual[name], expected[name].detach(), 1e-3, 2e-4)


@pytest.mark.parametrize("is_parallel", [False, True])
@pytest.mark.parametrize("name", NETWORKS)
def test_weights_and_running_statistics_match_pytorch(name, is_parallel, monkeypatch):
    monkeypatch.setattr(model, "_MIN_PARALLEL_OPERATIONS", 0 if is_parallel else np.inf)
    assert_training_matches_pytorch(datasets.untrained(DIGITS, NETWORKS[name]), 101)


@pytest.mark.parametrize("seed", range(15))
def test_random_graph_training_matches_pytorch(seed):
    kinds = ["batchnorm", "batchnorm", "relu", "maxpool", "conv", "gelu"]
    layers = build_random_graph(seed, kinds, (1, 8, 8), "tanh | dense 10").layers
    assert_training_matches_pytorch(datasets.untrained(DIGITS, layers), 40)


def test_process_and_thread_workers_give_identical_weights(monkeypatch):
    monkeypatch.setattr(model, "_MIN_PARALLEL_OPERATIONS", 0)
    results = []
    for forks in (data_parallel.can_fork(), False):
        monkeypatch.setattr(model, "can_fork", lambda forks=forks: forks)
        run = create_run(RESIDUAL.replace("dense 12", "dropout 0.2 | dense 12"))
        list(run.steps(50))
        results.append(np.concatenate([run.model.weights, run.model.statistics]))
    assert np.array_equal(*results)


def test_killed_worker_is_replaced_and_no_process_leaks(monkeypatch):
    monkeypatch.setattr(model, "_MIN_PARALLEL_OPERATIONS", 0)
    gc.collect()
    initial_children = set(psutil.Process().children())
    control_run = create_run()
    run = create_run()
    list(run.steps(2))
    for child in set(psutil.Process().children()) - initial_children:
        child.kill()
    list(run.steps(4))
    list(control_run.steps(4))
    assert np.array_equal(run.model.weights, control_run.model.weights)
    del run, control_run
    gc.collect()
    assert set(psutil.Process().children()) <= initial_children


def test_worker_shard_error_is_raised(monkeypatch):
    monkeypatch.setattr(model, "_MIN_PARALLEL_OPERATIONS", 0)
    batch = np.ones((1, 8, 8, 4), np.float32)
    batch[..., 3] = -1
    with pytest.raises(ConvscopeError, match="negative"):
        create_run("geopool 2 | dense 10").model.backpropagate(batch, np.arange(4))


def test_unexpected_worker_exception_is_raised_with_its_traceback():
    class Shard:
        def run(self, all_reduce):
            raise KeyError("in the worker")

    shard = Shard()
    worker = data_parallel.DataParallelWorker(shard.run, 1, data_parallel.can_fork())
    with pytest.raises(RuntimeError, match=r"(?s)in run.*KeyError: 'in the worker'"):
        worker.run_in_parallel(lambda all_reduce: all_reduce(np.zeros(1)))


def test_rewind_reproduces_dropout_and_flips():
    run = create_run("conv 4 | batchnorm | relu | dropout 0.3 | dense 10", "epochs=2 flip=yes")
    list(run.steps())
    first = run.model.scene()
    run.rewind()
    assert run.compute_gradient_norms().keys() == {1, 2, 5}
    list(run.steps())
    assert run.model.scene().is_equal_to(first)
    assert evaluate(first, DIGITS).accuracy == run.evaluation.accuracy


def test_frozen_batch_norm_keeps_running_statistics():
    run = create_run(frozen_layers=[2])
    list(run.steps(3))
    scene = run.model.scene()
    assert not scene.params(2)["mean"].any() and scene.params(5)["mean"].all()


def test_batch_norm_never_receives_a_single_element():
    with pytest.raises(ConvscopeError, match="bn3 would get one value"):
        create_run(recipe="batch=1")
    assert create_run(recipe=f"batch={len(DIGITS.train) - 1}").batches_per_epoch == 1


def test_dropout_preserves_mean_and_masks_gradient():
    layer = Dropout(0.25).to_train_mode(BatchShard((1,), 4))
    x = np.ones((9, 30, 30, 4))
    buffers = Buffers()
    y = layer.forward([x], {}, buffers)
    assert set(y.flat) == {0, 1 / 0.75} and y.mean() == pytest.approx(1, abs=0.02)
    assert np.array_equal(layer.backward(x, [x], y, {}, buffers)[0], y)


def test_flip_mask_flips_only_selected_images():
    indices, flip_mask = np.arange(4)[None], np.array([True, False, False, True])
    unflipped, flipped = (
        DIGITS.train.build_batches(indices, (8, 8), None, mask)[0] for mask in (None, flip_mask)
    )
    assert np.array_equal(flipped, np.where(flip_mask, unflipped[:, :, ::-1], unflipped))
    runs = [create_run(recipe=recipe) for recipe in ("flip=no", "flip=yes")]
    assert runs[0].compute_gradient_norms() != runs[1].compute_gradient_norms()
