#!/usr/bin/env bash
# Measures a store in S3 beside SlateDB. The argument is the number of entries.
#
# It starts MinIO on 127.0.0.1, which it installs with micromamba. The tests' server, SeaweedFS, spends so
# much CPU on a small range that it would be all that is measured.
set -euo pipefail
cd "$(dirname "$0")/../.."
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
kit=$target/integrations/minio
[[ -x $kit/bin/minio ]] ||
    micromamba create -qy -p "$kit" --override-channels -c conda-forge minio-server=2025.01.20
cargo clippy --target-dir "$target" --manifest-path benches/object-storage/Cargo.toml -- -D warnings
cargo build --release --target-dir "$target" --bin skipstone
cargo build --release --target-dir "$target" --manifest-path benches/object-storage/Cargo.toml

data=$(mktemp --directory) address=127.0.0.1:$((20000 + RANDOM % 10000)) secret=of-the-benchmark
mkdir -p "$data/disk/lists"
env -i HOME="$data" MINIO_ROOT_USER=benchmark MINIO_ROOT_PASSWORD=$secret \
    MINIO_UPDATE=off MINIO_BROWSER=off MINIO_CALLHOME_ENABLE=off \
    "$kit/bin/minio" server --quiet --address $address "$data/disk" &
server=$!
trap 'kill $server; wait; rm -r "$data"' EXIT
curl --silent --fail --noproxy '*' --retry 30 --retry-delay 1 --retry-all-errors "http://$address/minio/health/cluster"

env -i AWS_ENDPOINT_URL="http://$address" AWS_ACCESS_KEY_ID=benchmark AWS_SECRET_ACCESS_KEY=$secret \
    "$target/release/skipstone-object-storage-bench" "$target/release/skipstone" "${1:-10000000}"
