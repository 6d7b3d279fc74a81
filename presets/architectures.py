"""The notation of deep networks that repeat one block. Layer names match timm's."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial


def _format_conv(filters: int, k: int, stride: int, name: str, extra_settings: str = "") -> str:
    return f"conv {filters} k={k} stride={stride} pad={k // 2} bias=no {extra_settings} as {name}"


def _generate_resnet(blocks: Sequence[int], bottleneck: bool) -> Iterator[str]:
    yield from (_format_conv(64, 7, 2, "conv1"), "batchnorm as bn1", "relu as act1")
    yield "maxpool 3 stride=2 pad=1 as maxpool"
    skip = "maxpool"
    in_channels = 64
    for stage, block_count in enumerate(blocks):
        width = 64 * 2**stage
        for index in range(block_count):
            name = f"layer{stage + 1}.{index}"
            stride = 2 if stage and not index else 1
            convolutions = [(width, 3, stride), (width, 3, 1)]
            if bottleneck:
                convolutions = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
            for n, settings in enumerate(convolutions, 1):
                yield from (
                    _format_conv(*settings, f"{name}.conv{n}"),
                    f"batchnorm as {name}.bn{n}",
                )
                if n < len(convolutions):
                    yield f"relu as {name}.act{n}"
            last = len(convolutions)
            filters = convolutions[-1][0]
            if filters != in_channels:
                yield f"from {skip} " + _format_conv(filters, 1, stride, f"{name}.downsample.0")
                yield f"batchnorm as {name}.downsample.1"
                skip = f"{name}.bn{last}"
            yield from (f"add {skip} as {name}.add", f"relu as {name}.act{last}")
            skip = f"{name}.act{last}"
            in_channels = filters
    yield from ("gap as global_pool", "dense 1000 as fc", "softmax")


# (name, kernel size, stride, expanded channels, squeeze-excitation channels, output channels)
_MOBILE_BLOCKS = (
    ("0.0", 3, 2, 16, 8, 16),
    ("1.0", 3, 2, 72, 0, 24),
    ("1.1", 3, 1, 88, 0, 24),
    ("2.0", 5, 2, 96, 24, 40),
    ("2.1", 5, 1, 240, 64, 40),
    ("2.2", 5, 1, 240, 64, 40),
    ("3.0", 5, 1, 120, 32, 48),
    ("3.1", 5, 1, 144, 40, 48),
    ("4.0", 5, 2, 288, 72, 96),
    ("4.1", 5, 1, 576, 144, 96),
    ("4.2", 5, 1, 576, 144, 96),
)


def _generate_mobilenetv3() -> Iterator[str]:
    yield from (_format_conv(16, 3, 2, "conv_stem"), "batchnorm as bn1", "hardswish as act1")
    skip = "act1"
    in_channels = 16
    for number, k, stride, expanded_channels, squeeze_channels, filters in _MOBILE_BLOCKS:
        name = f"blocks.{number}"
        activation = "relu" if number < "2" else "hardswish"
        n = 1 if expanded_channels == in_channels else 2  # the first block has no expansion
        if n == 2:
            yield _format_conv(expanded_channels, 1, 1, f"{name}.conv_pw")
            yield from (f"batchnorm as {name}.bn1", f"{activation} as {name}.act1")
        yield _format_conv(
            expanded_channels, k, stride, f"{name}.conv_dw", f"groups={expanded_channels}"
        )
        yield from (f"batchnorm as {name}.bn{n}", f"{activation} as {name}.act{n}")
        if squeeze_channels:
            yield f"gap as {name}.se.pool"
            yield from (
                f"conv {squeeze_channels} k=1 as {name}.se.conv_reduce",
                f"relu as {name}.se.act1",
            )
            yield f"conv {expanded_channels} k=1 as {name}.se.conv_expand"
            yield from (f"hardsigmoid as {name}.se.gate", f"mul {name}.act{n} as {name}.se.mul")
        yield _format_conv(filters, 1, 1, f"{name}.conv_pwl" if n == 2 else f"{name}.conv_pw")
        yield f"batchnorm as {name}.bn{n + 1}"
        has_skip = stride == 1 and filters == in_channels
        if has_skip:
            yield f"add {skip} as {name}.add"
        skip = f"{name}.add" if has_skip else f"{name}.bn{n + 1}"
        in_channels = filters
    yield _format_conv(576, 1, 1, "blocks.5.0.conv")
    yield from ("batchnorm as blocks.5.0.bn1", "hardswish as blocks.5.0.act1", "gap as global_pool")
    yield from ("conv 1024 k=1 as conv_head", "hardswish as act2", "dense 1000 as classifier")
    yield "softmax"


ARCHITECTURES: dict[str, Callable[[], Iterator[str]]] = {
    "resnet18": partial(_generate_resnet, (2, 2, 2, 2), False),
    "resnet50": partial(_generate_resnet, (3, 4, 6, 3), True),
    "mobilenetv3": _generate_mobilenetv3,
}
