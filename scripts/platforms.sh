#!/usr/bin/env bash
# Tests Skipstone for other platforms, from Debian on x86-64. docs/platforms.md describes it.
#
#   scripts/platforms.sh [STAGE...] [-- ARGUMENTS FOR THE TESTS]
#
# The stages are arm, windows, windows-programs, macos and exchange. With none it runs them all.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/platforms/toolchains.sh
source scripts/platforms/toolchains.sh
# shellcheck source=scripts/platforms/exchange.sh
source scripts/platforms/exchange.sh

# run_tests PLATFORM CARGO_ARGUMENTS [-- TEST...]: runs all tests but those named after the dashes.
run_tests() {
    local platform=$1 selection=$2 skipped=() name
    for name in "${@:4}"; do
        skipped+=(--skip "$name")
    done
    # shellcheck disable=SC2086 # The selection is several words.
    cargo_for "$platform" test --no-fail-fast $selection -- "${skipped[@]}" "${test_arguments[@]}"
}

stage_arm() {
    set_up arm
    local inapplicable=(
        # Its limit of 256 MiB of address space would fall on the emulator.
        a_store_larger_than_the_address_space_is_read
    )
    SKIPSTONE_EMULATOR=qemu-aarch64 SKIPSTONE_PROGRAMS=$(programs_of arm) \
        run_tests arm --tests -- "${inapplicable[@]}"
}

stage_windows() {
    set_up windows
    run_tests windows --tests
}

# The programs' scenarios need `sh`. So they run on Linux, and start the programs under Wine.
stage_windows-programs() {
    set_up windows
    cargo_for windows build --bins
    local inapplicable=(
        # These start no program, and are part of the stage `windows`.
        key_files::
        # Their writer runs on Linux, and a program under Wine does not see its lock.
        stats_shows_the_figures_of_the_writer the_prometheus_text_has an_operator_can_follow
        # They expect `seeks --cold`, which only Linux has.
        cold_seeks_are_pages_read a_folder_that_cannot_give_cold_times
    )
    SKIPSTONE_UNDER_WINE=yes SKIPSTONE_PROGRAMS=$(programs_of windows) \
        run_tests linux "--test programs" -- "${inapplicable[@]}"
}

# Linking, and compiling zstd's C, would need Apple's SDK. A check needs neither.
stage_macos() {
    set_up macos
    cargo_for macos clippy --tests --lib --bins \
        --config "target.${targets[macos]}.zstd.rustc-link-lib = []" -- -D warnings
}

stage_exchange() {
    local platforms=(linux arm windows) writer reader
    for writer in "${platforms[@]}"; do
        set_up "$writer"
        cargo_for "$writer" build --bins
        on "$writer" "$scratch/$writer" write_samples
    done
    for writer in "${platforms[@]}"; do
        diff --recursive "$scratch/linux/filters" "$scratch/$writer/filters"
        for reader in "${platforms[@]}"; do
            [[ $reader != "$writer" ]] || continue
            cp --recursive "$scratch/$writer" "$scratch/$writer-to-$reader"
            on "$reader" "$scratch/$writer-to-$reader" check_samples
            echo "ok: what $writer wrote opens on $reader"
        done
    done
}

# on PLATFORM FOLDER COMMAND: runs COMMAND in FOLDER, with the platform's programs on the path.
on() (
    PATH=$(programs_of "$1"):$PATH
    mkdir -p "$2"
    cd "$2"
    "$3"
)

stages=()
while (($#)) && [[ $1 != -- ]]; do
    [[ $(type -t "stage_$1") == function ]] || { echo "there is no stage $1" >&2 && exit 2; }
    stages+=("$1")
    shift
done
test_arguments=("${@:2}")
((${#stages[@]})) || stages=(arm windows windows-programs macos exchange)

scratch=$(mktemp --directory)
trap 'stop_wine; rm -r "$scratch"' EXIT
for stage in "${stages[@]}"; do
    echo "== $stage"
    "stage_$stage"
done
echo "== passed: ${stages[*]}"
