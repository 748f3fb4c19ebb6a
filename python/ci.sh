#!/usr/bin/env bash
# Lints, builds and tests the Python package, with its tools in a virtual environment of their own.
# Arguments go to pytest. It needs Python 3.11 or later with `venv`.
set -euo pipefail
# Cargo would read a relative path from each folder that it is run in.
[[ -z ${CARGO_TARGET_DIR:-} ]] || CARGO_TARGET_DIR=$(realpath -m "$CARGO_TARGET_DIR")
cd "$(dirname "$0")"
step() { printf '\n== [%ss] %s\n' "$SECONDS" "$*"; "$@"; }
target=${CARGO_TARGET_DIR:-$(realpath -m ../target)}
venv=$target/python
# shellcheck source=integrations/seaweedfs.sh
source ../integrations/seaweedfs.sh

[[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
step "$venv/bin/pip" install -q --no-compile --disable-pip-version-check -r requirements.txt
export PATH=$venv/bin:$PATH PYTHONPATH=$PWD PYO3_BUILD_EXTENSION_MODULE=1

step cargo fmt --check -p skipstone-python
step ruff format --check .
step ruff check .
step mypy --cache-dir "$target/mypy"

# With the workspace's other crates selected, most dependencies have the features that they were
# already built with.
crates=(--locked --workspace --exclude skipstone-valkey --lib)
step cargo clippy "${crates[@]}" -- -D warnings
step cargo build "${crates[@]}"
for library in "$target"/debug/libskipstone_python.{so,dylib}; do
    [[ ! -f $library ]] || install "$library" skipstone/_native.abi3.so
done

step python -m mypy.stubtest skipstone
step pytest -q "$@"
printf '\n== [%ss] passed\n' "$SECONDS"
