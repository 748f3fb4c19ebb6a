#!/usr/bin/env bash
# Installs the package in fresh environments outside the checkout: from a wheel, from an sdist, and
# from this repository's git URL, which has what is committed. In each it runs the manual's first
# example and both programs. Arguments name more Pythons to try the same wheel with.
#
# The builds are unoptimised, unless SKIPSTONE_PROFILE is release.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH
profile=${SKIPSTONE_PROFILE:-dev}
# One target directory for all of it, so that each dependency is built once.
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$checkout/target/packages}
export CARGO_PROFILE_DEV_OPT_LEVEL=0 CARGO_PROFILE_DEV_DEBUG=false MATURIN_PEP517_ARGS="--profile $profile"
awk '/^```python/ { on = 1; next } on && /^```/ { exit } on' "$checkout/docs/python.md" >example.py

# Installs with `python` and the remaining arguments, and uses the result with no Rust on the path.
try() (
    python=$1
    shift
    cd "$(mktemp -d "$work/try.XXXXXX")"
    "$python" -m venv venv
    venv/bin/pip install -q --no-cache-dir --disable-pip-version-check "$@"
    compgen -G 'venv/lib/*/site-packages/skipstone/_native.pyi' >/dev/null
    PATH=$PWD/venv/bin
    python "$work/example.py"
    [[ $(skipstone get fruit.store lime --keyspace fruit) == green ]]
    [[ $(sstdump scan fruit.store) == *lemon* ]]
    echo "$(python --version), ${*: -1}: the example and the programs run"
)

python3 -m venv build
build/bin/pip install -q --disable-pip-version-check 'maturin>=1.9.4,<2'
build/bin/maturin build --quiet --locked --profile "$profile" --manifest-path "$checkout/python/Cargo.toml" --out .
build/bin/maturin sdist --manifest-path "$checkout/python/Cargo.toml" --out .

for python in python3 "$@"; do
    try "$python" --no-index "$work"/skipstone-*-abi3-*.whl
done
try python3 "$work"/skipstone-*.tar.gz
try python3 "git+file://$checkout@$(git -C "$checkout" rev-parse HEAD)#subdirectory=python"
