#!/usr/bin/env bash
# Lints and tests what the workspace's own `cargo test` leaves out: the server module, the clients
# against real servers, and the SlateDB policy. On Debian it installs what it needs.
# The TypeScript example needs Node.js 20.15 or later.

# shellcheck source=setup.sh
source "$(dirname "$0")/setup.sh"
step() { printf '\n== [%ss] %s\n' "$SECONDS" "$*"; "$@"; }
# shellcheck source=seaweedfs.sh
source ./seaweedfs.sh
program shellcheck shellcheck
program npm npm

step shellcheck --external-sources ./*.sh
step ruff format --check examples/*.py tests
step ruff check examples/*.py tests
step mypy examples/*.py tests
step npm --prefix examples ci --no-audit --no-fund
step npm --prefix examples run --silent lint
step npm --prefix examples run --silent build

step cargo clippy --locked -p skipstone-tools --no-default-features -- -D warnings
step cargo clippy --locked -p skipstone-valkey -- -D warnings
step env SKIPSTONE_ITEMS=100000 pytest -q
# This replaces the program that the tests above run, so it comes after them.
step cargo test --locked -p skipstone-tools --no-default-features --test programs network_clients

# Clippy stands in for the compiler here, so that SlateDB is compiled once and not twice.
step cargo fmt --manifest-path slatedb/Cargo.toml --check
step env RUSTC_WORKSPACE_WRAPPER=clippy-driver CLIPPY_ARGS=-Dwarnings \
    cargo test --manifest-path slatedb/Cargo.toml
printf '\n== [%ss] passed\n' "$SECONDS"
