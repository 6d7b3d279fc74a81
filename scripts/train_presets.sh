#!/bin/sh
# Write the trained scenes in presets/scenes/. Run it from the project's root.
set -e
# With these rates and seeds no channel dies, as a few do with the quicker default recipes.
train() {
    convscope train --force --out "presets/scenes/$1-cnn.toml" --data "$@"
}
train digits --rate 0.005
train mnist --decay 0 --rate 0.002 --seed 1
train fashion --rate 0.001 --epochs 60
train figures --decay 0.0001 --rate 0.001 --epochs 60 --seed 4

block() {
    echo "conv 16 pad=1 bias=no as $1.conv1 | batchnorm as $1.bn1 | relu as $1.act1" \
        "| conv 16 pad=1 bias=no as $1.conv2 | batchnorm as $1.bn2 | add $2 as $1.add | relu as $1.act2"
}
convscope train --data digits --epochs 30 --force --out presets/scenes/digits-resnet.toml --net \
    "conv 16 pad=1 bias=no | batchnorm | relu as stem | $(block block1 stem) | maxpool 2 as pool
    | $(block block2 pool) | gap | dropout 0.1 | dense 10 | softmax"
