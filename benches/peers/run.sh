#!/bin/sh
# Builds the harness with RocksDB and runs it with the given arguments.
#
# Only RocksDB's C++ is built for this machine's CPU, which gives it vector code and hardware
# checksums. Skipstone and the other peers are plain release builds.
set -eu
export CXXFLAGS=-march=native
exec cargo run --release --features rocksdb --manifest-path "$(dirname "$0")/Cargo.toml" -- "$@"
