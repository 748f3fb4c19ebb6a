#!/usr/bin/env bash
# The long form of the reliability tests, which docs/reliability.md describes. It needs Linux.
#
#   scripts/reliability.sh [STAGE...]
#
# The stages are faults, full-disk, loom, valgrind, large-filters, planted-bugs, hard-keys, fuzz and
# soak. With none it runs them all, which takes some hours.
set -euo pipefail
cd "$(dirname "$0")/.."

faults=(cargo test --package skipstone --test faults)

stage_faults() {
    SKIPSTONE_LONG=1 "${faults[@]}" -- --include-ignored --skip a_real_file_system --show-output
}

# on_small_disk UNSHARE_FLAG MOUNT_ARGUMENTS: runs the full-disk tests on a file system that is mounted
# in a namespace of its own, and so goes with the process.
on_small_disk() {
    SKIPSTONE_SMALL_DISK=$scratch/mount
    export SKIPSTONE_SMALL_DISK
    mkdir -p "$SKIPSTONE_SMALL_DISK"
    unshare "$1" --mount sh -c "mount $2 \"\$SKIPSTONE_SMALL_DISK\" && exec \"\$@\"" sh \
        "${faults[@]}" -- --ignored --test-threads 1 a_real_file_system
}

# A tmpfs needs no root. An ext4 on a loop device does.
stage_full-disk() {
    "${faults[@]}" --no-run
    scratch=$(mktemp --directory)
    trap 'rm -r "$scratch"' EXIT
    on_small_disk --map-root-user "-t tmpfs -o size=32m tmpfs"
    if ((EUID != 0)); then
        echo "NOT RUN: the same tests on ext4, which need root" >&2
        return
    fi
    mkfs.ext4 -q -b 4096 -m 0 -N 1024 -J size=4 "$scratch/ext4" 37M
    on_small_disk --propagation=private "-o loop '$scratch/ext4'"
}

stage_loom() {
    # shellcheck source=scripts/unoptimised.sh
    source scripts/unoptimised.sh
    cargo test --package skipstone --no-default-features --lib -- interleavings --show-output
}

# These reach all of the store's unsafe code: the memtable, real maps and the filters' kernels.
stage_valgrind() {
    local runner="target.'cfg(unix)'.runner = 'valgrind --quiet --error-exitcode=1 --fair-sched=yes'"
    "${faults[@]}" --config "$runner" -- --test-threads 1 \
        threads::every limits::the_shortest damage::a_scan damage::each_file_deleted a_scan_of_real_maps
}

stage_large-filters() {
    cargo test --release --package skipstone-filter --test filters -- --ignored --test-threads 1 --nocapture
}

stage_planted-bugs() {
    scripts/planted-bugs.sh
}

stage_hard-keys() {
    cargo bench --package skipstone --bench hard_keys
}

stage_fuzz() {
    scripts/fuzz.sh
}

stage_soak() {
    cargo bench --package skipstone --bench soak --no-run
    ulimit -n 256
    cargo bench --package skipstone --bench soak -- 20
}

(($#)) || set -- faults full-disk loom valgrind large-filters planted-bugs hard-keys fuzz soak
for stage; do
    echo "== $stage"
    ("stage_$stage")
done
