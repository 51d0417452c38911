#!/usr/bin/env bash
# Usage: demo.sh MODEL TOOL...
# Takes BERT-base through the tools, and shows each command before it runs.
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp "$1" "$scratch/bert.onnx"
for tool in "${@:2}"; do PATH=$(dirname "$(readlink -f "$tool")"):$PATH; done
cd "$scratch"

step() {
  printf '\n# %s\n$ %s\n' "$1" "$2"
  # The model comes without its weights, and every tool would say so.
  bash -o pipefail -c "$2" 2>&1 | sed '/\[missing-weights\]$/d' | sed '${/^Findings$/d}'
}

echo "BERT-base with dynamic axes. Only its graph is here: planning needs no weights."
step "Rename its values, and write it back." \
  "prog-import bert.onnx | prog-rename --match='^model\.' --to=bert. | prog-clone | prog-export --output=new.onnx"
step "Did anything but the names change?" \
  "prog-diff bert.onnx new.onnx --ignore_names > /dev/null && echo 'The same program.'"
step "Does a batch of 32 sequences of 512 tokens fit in 2 GiB?" \
  "buf-liveness new.onnx --dim=batch=32 --dim=sequence=512 --budget=2GiB --format=summary"
step "And a batch of 64?" \
  "buf-liveness new.onnx --dim=batch=64 --dim=sequence=512 --budget=2GiB > plan.txtpb || echo \"Exit \$?.\""
