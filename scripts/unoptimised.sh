# shellcheck shell=bash
# Sourced by the other scripts: a target directory of its own, for builds that must be quick. It
# has `--cfg loom`, which changes only the library's unit tests.
export CARGO_TARGET_DIR=$PWD/target/unoptimised RUSTFLAGS='--cfg loom'
export CARGO_PROFILE_DEV_OPT_LEVEL=0 CARGO_PROFILE_DEV_DEBUG=0
