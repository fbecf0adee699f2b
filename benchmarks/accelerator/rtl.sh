#!/usr/bin/env bash
# The full-size RTL against the simulator, and each preset's resources. Stops at a mismatch or a misfit.
set -euo pipefail
for model in vgg16 resnet50; do
    for sparsity in dense 0.5; do
        hasi verify "$model" --sparsity "$sparsity" --seed 0
    done
done
hasi verify resnet50 --sparsity 0.5 --seed 0 --host-masks
for preset in zcu104 kv260 ultra96 tiny; do
    hasi synth --hardware "$preset"
done
