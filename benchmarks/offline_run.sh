#!/usr/bin/env bash
# Unpacks the bundle in this script's directory, and writes every log and run beside it.
# Running it again skips the finished benchmarks, and resumes training.
set -euo pipefail
bundle=$(cd "$(dirname "$0")" && pwd)
unpacked=$bundle/unpacked
if [[ $* == --tiny ]]; then
  results=$bundle/results-tiny benchmark_flags=(--tiny)
elif [[ $* =~ ^(--minutes\ [0-9.]+)?$ ]]; then
  results=$bundle/results benchmark_flags=(--voc "$unpacked/voc" --pretrained "$unpacked/pretrained/vgg16.params")
else
  echo "usage: bash $0 [--minutes N | --tiny]" >&2
  exit 2
fi
mkdir -p "$unpacked/source" "$results"
cd "$unpacked/source"
export PYTHONPATH=$unpacked/site:$unpacked/source PYTHONUNBUFFERED=1
export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$unpacked/lib

cat "$bundle"/part* | tar --extract --directory "$unpacked"
tar --extract --file "$unpacked/source.tar"
for wheel in "$unpacked"/wheels/*.whl; do python3 -m zipfile --extract "$wheel" "$unpacked/site"; done

if [[ ! -e $results/benchmarks.done ]]; then
  python3 -m benchmarks.gpu "${benchmark_flags[@]}" 2>&1 | tee "$results/benchmarks.log"
  touch "$results/benchmarks.done"
fi
python3 -m benchmarks.voc_accuracy --voc "$unpacked/voc" --pretrained "$unpacked/pretrained" \
  --out "$results/runs" "$@" 2>&1 | tee --append "$results/accuracy.log"
