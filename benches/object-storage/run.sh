#!/usr/bin/env bash
# Measures a store in S3 beside SlateDB, on a server of its own. The argument is the number of entries.
set -euo pipefail
cd "$(dirname "$0")/../.."
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
# shellcheck source=integrations/seaweedfs.sh
source integrations/seaweedfs.sh
cargo build --release --target-dir "$target" --bin skipstone
cargo build --release --target-dir "$target" --manifest-path benches/object-storage/Cargo.toml
python3 integrations/tests/s3.py \
    "$target/release/skipstone-object-storage-bench" "$target/release/skipstone" "${1:-10000000}"
