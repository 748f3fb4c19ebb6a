#!/usr/bin/env bash
# Fuzzes the decoders, one after the other, each for so many seconds of processor time.
#
#   scripts/fuzz.sh [SECONDS [TARGET...]]
#
# It needs `cargo install cargo-fuzz` and a C++ compiler. What it finds is saved in fuzz/artifacts.
set -euo pipefail
cd "$(dirname "$0")/.."

seconds=${1:-600}
targets=("${@:2}")
((${#targets[@]})) || targets=(table log manifest filter)
host=$(rustc --print host-tuple)

for target in "${targets[@]}"; do
    cargo fuzz build --sanitizer none --codegen-units 16 "$target"
    mkdir -p "fuzz/corpus/$target" "fuzz/artifacts/$target"
    status=0
    (
        # A limit on processor time gives a busy machine as long a run as an idle one.
        ulimit -c 0 -S -t "$seconds"
        exec "fuzz/target/$host/release/$target" "fuzz/corpus/$target" \
            -artifact_prefix="fuzz/artifacts/$target/" -max_len=8192 -len_control=0 -malloc_limit_mb=512
    ) || status=$?
    # The limit ends a run that has found nothing.
    ((status > 128)) && [[ $(kill -l "$status") == XCPU ]] || exit 1
done
