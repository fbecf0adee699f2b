#!/usr/bin/env bash
# The full-size RTL against the simulator, on both large presets. Stops at a mismatch.
set -euo pipefail
for preset in zcu104 kv260; do
    for model in vgg16 resnet50; do
        for sparsity in dense 0.5; do
            hasi verify "$model" --sparsity "$sparsity" --seed 0 --hardware "$preset"
        done
    done
done
hasi verify resnet50 --sparsity 0.5 --seed 0 --host-masks
