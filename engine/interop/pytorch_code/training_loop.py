"""The source code of a training loop that does what `Run` does."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.engine.graph.task_type import TaskType, find_last_operation
from convscope.engine.interop.pytorch_code.identifiers import get_identifiers
from convscope.engine.layers import BatchNorm
from convscope.engine.scene import Scene
from convscope.engine.training.dataset import Dataset
from convscope.engine.training.recipe import Recipe

_OPTIMIZERS = {
    "adam": "Adam(model.parameters(), LEARNING_RATE",
    "momentum": "SGD(model.parameters(), LEARNING_RATE, momentum=0.9",
    "sgd": "SGD(model.parameters(), LEARNING_RATE",
}
_LOSS_FUNCTIONS = {
    TaskType.CLASSIFICATION: "nn.CrossEntropyLoss()",
    TaskType.BINARY: "nn.BCEWithLogitsLoss()",
    TaskType.MULTILABEL: "nn.BCEWithLogitsLoss()",
}
_LOAD_TEMPLATE = """\
def load_dataset(split):
    with np.load(DATA_PATH) as arrays:
        images = torch.from_numpy(arrays[f"{{split}}_images"].astype(np.float32)){scaling}
        targets = torch.from_numpy(arrays[f"{{split}}_targets"]).{dtype}()
    return TensorDataset(images, targets)
"""
_FLIP_CODE = """\
    is_flipped = torch.rand(len(images), 1, 1, 1) < 0.5
    images = torch.where(is_flipped, images.flip(3), images)
"""
_TRANSLATION_CODE = """\
    height, width = images.shape[2:]
    padded = F.pad(images, [MAX_TRANSLATION] * 4)
    corners = torch.randint(2 * MAX_TRANSLATION + 1, (len(images), 2)).tolist()
    crops = [image[:, i : i + height, j : j + width] for image, (i, j) in zip(padded, corners)]
    images = torch.stack(crops)
"""
_EVALUATE_TEMPLATE = """\
@torch.no_grad()
def evaluate(model, loader):
    model.eval()
    total = 0
    for images, targets in loader:
        outputs = {outputs}
        total += {metric}.sum().item()
    return total / len(loader.dataset)
"""
_METRICS = {
    TaskType.CLASSIFICATION: "(outputs.argmax(dim=1) == targets)",
    TaskType.BINARY: "((outputs > 0) == targets).all(dim=1)",
    TaskType.MULTILABEL: "((outputs > 0) == targets).all(dim=1)",
}


@dataclass(frozen=True)
class TrainingSetup:
    """What a `Run` takes besides its scene. The classes of `dataset` are in the scene's order."""

    dataset: Dataset
    recipe: Recipe
    frozen_layers: Collection[int] = ()


def build_dataset_arrays(scene: Scene, dataset: Dataset) -> dict[str, Array]:
    """Return each split's (N, C, H, W) images, and its targets as PyTorch's loss takes them."""
    task = scene.task or TaskType.CLASSIFICATION
    arrays: dict[str, Array] = {}
    for split, samples in (("train", dataset.train), ("validation", dataset.validation)):
        targets = samples.labels
        if task is TaskType.MULTILABEL:
            targets = np.equal.outer(targets, np.arange(scene.output.size))
        elif task is not TaskType.CLASSIFICATION:
            targets = targets[:, None]
        arrays |= {f"{split}_images": samples.get_pixels(), f"{split}_targets": targets}
    return arrays


def format_hyperparameters(recipe: Recipe) -> str:
    values = {
        "EPOCHS": recipe.epochs,
        "BATCH_SIZE": recipe.batch,
        "LEARNING_RATE": recipe.rate,
        "WEIGHT_DECAY": recipe.decay,
    }
    if recipe.shift:
        values["MAX_TRANSLATION"] = recipe.shift
    return "".join(f"{name} = {value!r}\n" for name, value in values.items())


def format_training_functions(scene: Scene, setup: TrainingSetup) -> list[str]:
    """Return the definitions of `train(model)` and of the functions that it calls."""
    task = scene.task or TaskType.CLASSIFICATION
    divisor = setup.dataset.train.max_pixel_value / scene.preprocessing.max_pixel_value
    functions = [
        _LOAD_TEMPLATE.format(
            scaling="" if divisor == 1 else f" / {float(divisor)!r}".removesuffix(".0"),
            dtype="long" if task is TaskType.CLASSIFICATION else "float",
        )
    ]
    augmentation = _FLIP_CODE if setup.recipe.flip == "yes" else ""
    augmentation += _TRANSLATION_CODE if setup.recipe.shift else ""
    if augmentation:
        functions.append(f"def augment(images):\n{augmentation}    return images\n")
    outputs = "model({})" + (".flatten(1)" if len(scene.network.shapes[-1]) > 1 else "")
    metric = _METRICS[task]
    functions.append(_EVALUATE_TEMPLATE.format(outputs=outputs.format("images"), metric=metric))
    outputs = outputs.format("augment(images)" if augmentation else "images")
    return [*functions, _format_train_function(scene, setup, task, outputs)]


def _format_train_function(scene: Scene, setup: TrainingSetup, task: TaskType, outputs: str) -> str:
    """`outputs` is the expression for the logits of a batch."""
    network = scene.network
    recipe = setup.recipe
    modules = [f"model.{identifier}" for identifier in get_identifiers(network)]
    frozen_indices = [i for i in sorted(setup.frozen_layers) if scene.layer(i).array_names]
    # A batch of one has no variance.
    has_batch_norm = any(isinstance(layer, BatchNorm) for layer in network.layers)
    drops_last = has_batch_norm and len(setup.dataset.train) % recipe.batch == 1
    loader_options = "shuffle=True, drop_last=True" if drops_last else "shuffle=True"
    is_annealed = recipe.schedule == "cosine"

    lines = [f"torch.manual_seed({recipe.seed})"]
    if scene.logits_index != len(network.layers):
        activation = modules[find_last_operation(network)]
        lines.append(f"{activation} = nn.Identity()  # the loss function takes logits")
    lines += [f"{modules[index]}.requires_grad_(False)  # frozen" for index in frozen_indices]
    lines += [
        f'train_loader = DataLoader(load_dataset("train"), BATCH_SIZE, {loader_options})',
        'validation_loader = DataLoader(load_dataset("validation"), BATCH_SIZE)',
        f"loss_function = {_LOSS_FUNCTIONS[task]}",
        f"optimizer = torch.optim.{_OPTIMIZERS[recipe.optimiser]}, weight_decay=WEIGHT_DECAY)",
    ]
    if is_annealed:
        lines += [
            "step_count = EPOCHS * len(train_loader)",
            "scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, step_count)",
        ]
    lines += ["for epoch in range(1, EPOCHS + 1):", "    model.train()"]
    lines += [
        f"    {modules[index]}.eval()  # its running statistics are frozen too"
        for index in frozen_indices
        if isinstance(scene.layer(index), BatchNorm)
    ]
    lines += [
        "    for images, targets in train_loader:",
        "        optimizer.zero_grad()",
        f"        loss = loss_function({outputs}, targets)",
        "        loss.backward()",
        "        optimizer.step()",
        *(["        scheduler.step()"] if is_annealed else []),
        "    accuracy = evaluate(model, validation_loader)",
        '    print(f"Epoch {epoch}/{EPOCHS}: validation accuracy {accuracy:.2%}")',
    ]
    return "def train(model):\n" + "".join(f"    {line}\n" for line in lines)
