#!/usr/bin/env bash
# Packages the publishable crates. Then, outside the checkout, installs the programs and builds the
# README's example: once from those packages, and once from this repository's git URL.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# One unoptimised target directory for all of it, so that each dependency is built once.
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$checkout/target/packages}
export CARGO_PROFILE_DEV_OPT_LEVEL=0 CARGO_PROFILE_DEV_DEBUG=false

# Runs the installed programs, and the README's example with skipstone as `dependency`.
try() {
    local name=$1 dependency=$2
    seq 20000 | "$work/$name/bin/skipstone" seeks - --json | grep '"ribbon"'
    "$work/$name/bin/sstdump" --version
    cargo new --quiet --vcs none "$work/$name/example"
    echo "skipstone = { $dependency, default-features = false }" >>"$work/$name/example/Cargo.toml"
    awk '/^```/ { on = ($0 == "```rust"); next } on' "$checkout/README.md" >"$work/$name/example/src/main.rs"
    cd "$work/$name/example"
    TMPDIR=$work/$name cargo run --quiet
    if cargo tree --edges normal,build --prefix none | grep -E '^cc |-sys '; then
        echo "without its default features, the library must be pure Rust" >&2
        exit 1
    fi
    echo "$name: the programs and the example run"
}

# The first command of the README builds no network client.
light=$(cargo tree --package skipstone-tools --no-default-features --edges normal,build --prefix none)
if grep -E '^(redis|rustls|ring) ' <<<"$light"; then
    echo "without their default features, the programs must have no network client" >&2
    exit 1
fi

# The builds below stand in for the one that would verify each package.
rm -f "$CARGO_TARGET_DIR"/package/*.crate
cargo package --quiet --no-verify --workspace --exclude skipstone-valkey
cargo package --quiet --no-verify --manifest-path integrations/slatedb/Cargo.toml \
    --config 'patch.crates-io.skipstone-filter.path = "filter"'
mkdir -p "$work/packages/.cargo"
echo '[patch.crates-io]' >"$work/packages/.cargo/config.toml"
for package in "$CARGO_TARGET_DIR"/package/*.crate; do
    folder=$(basename "$package" .crate)
    tar -xzf "$package" --touch -C "$work/packages"
    echo "${folder%-*} = { path = \"$work/packages/$folder\" }" >>"$work/packages/.cargo/config.toml"
done
cd "$work/packages"
cargo check --quiet --manifest-path skipstone-slatedb-*/Cargo.toml
cargo install --quiet --debug --root . --path skipstone-tools-*
try packages 'version = "0.1"'
cd "$work"
cargo install --quiet --debug --root git --git "file://$checkout" skipstone-tools
try git "git = \"file://$checkout\""
