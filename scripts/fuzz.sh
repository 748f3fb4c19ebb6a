#!/usr/bin/env bash
# Fuzzes the decoders and key parsers, one after the other, each for so many seconds of processor time.
#
#   scripts/fuzz.sh [SECONDS [TARGET...]]
#
# It needs a C++ compiler, for libFuzzer. What it finds is saved in fuzz/artifacts.
set -euo pipefail
cd "$(dirname "$0")/.."

seconds=${1:-600}
targets=("${@:2}")
((${#targets[@]})) || targets=(table salvage filter log manifest repair label metrics key key_file)
host=$(rustc --print host-tuple)
# Some targets need real files, and cannot remove them when their time is up.
scratch=$(mktemp --directory)
trap 'rm -r "$scratch"' EXIT

# These tell libFuzzer what each input reaches. Naming the target keeps them out of build scripts.
flags=(--cfg fuzzing -Cdebug-assertions -Cpasses=sancov-module)
flags+=(-Cllvm-args=-sanitizer-coverage-{level=4,inline-8bit-counters,pc-table,trace-compares})
RUSTFLAGS=${flags[*]} cargo build --release --manifest-path fuzz/Cargo.toml --target "$host" \
    --target-dir fuzz/target "${targets[@]/#/--bin=}"

for target in "${targets[@]}"; do
    mkdir -p "fuzz/corpus/$target" "fuzz/artifacts/$target"
    status=0
    (
        # A limit on processor time gives a busy machine as long a run as an idle one.
        ulimit -c 0 -S -t "$seconds"
        # The key files' reader has many remarks. To see why an input fails, give it to the target alone.
        TMPDIR=$scratch exec "fuzz/target/$host/release/$target" "fuzz/corpus/$target" -close_fd_mask=2 \
            -artifact_prefix="fuzz/artifacts/$target/" -max_len=8192 -len_control=0 -malloc_limit_mb=512 \
            -timeout=20
    ) || status=$?
    # The limit ends a run that has found nothing.
    ((status > 128)) && [[ $(kill -l "$status") == XCPU ]] || exit 1
done
