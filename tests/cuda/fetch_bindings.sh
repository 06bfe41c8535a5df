#!/bin/sh
# Fetch TensorRT's Python bindings, without its libraries, for test_tensorrt_names.py.
# Usage: tests/cuda/fetch_bindings.sh PYTHON, where PYTHON imports them: 3.12 at most, as 10.3 has no newer build.
set -eu
root="$(cd "$(dirname "$0")/../.." && pwd)/build/tensorrt-bindings"
for version in 10.3.0 11.5.0.63; do
    pip --python "$1" install --quiet --no-deps --upgrade --target "$root/${version%%.*}" \
        "tensorrt-cu12-bindings==$version"
done
ln -sf "$("$1" -c 'import sys; print(sys.executable)')" "$root/python"
