# shellcheck shell=bash
# Sourced by platforms.sh: installs each platform's compiler and emulator, and builds with them.

declare -A targets=(
    [linux]=x86_64-unknown-linux-gnu
    [arm]=aarch64-unknown-linux-gnu
    [windows]=x86_64-pc-windows-gnu
    [macos]=aarch64-apple-darwin
)
declare -A emulators=([linux]='' [arm]=qemu-aarch64 [windows]=wine)

export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}/platforms CARGO_PROFILE_DEV_DEBUG=0
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER=${emulators[arm]}
export CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUNNER=${emulators[windows]}
export QEMU_LD_PREFIX=/usr/aarch64-linux-gnu
# Wine gets a home of its own, and adds no menu entries and downloads nothing.
export WINEPREFIX=$CARGO_TARGET_DIR/wine WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml,winemenubuilder.exe='
# The standard library is built from its source, which a stable Cargo does only with this.
export RUSTC_BOOTSTRAP=1

# cargo_for PLATFORM COMMAND [ARGUMENT...]: on the libraries, and the programs without their network clients.
cargo_for() {
    local flags=(--locked --target "${targets[$1]}" --no-default-features)
    flags+=(--package=skipstone{,-filter,-os,-shard,-sharded,-sstable,-tools})
    # The build for this machine only checks the others, so it need not be fast.
    if [[ $1 == linux ]]; then flags+=(--config profile.dev.opt-level=0); else flags+=(-Zbuild-std); fi
    cargo "$2" "${flags[@]}" "${@:3}"
}

# programs_of PLATFORM: prints a folder whose `skipstone` and `sstdump` start that platform's.
programs_of() {
    local built=$CARGO_TARGET_DIR/${targets[$1]}/debug extension='' program
    [[ $1 != windows ]] || extension=.exe
    mkdir -p "$built/launchers"
    for program in skipstone sstdump; do
        printf '#!/bin/sh\nexec %s "%s" "$@"\n' "${emulators[$1]}" "$built/$program$extension" \
            >"$built/launchers/$program"
        chmod +x "$built/launchers/$program"
    done
    echo "$built/launchers"
}

set_up() {
    [[ $1 == linux ]] || find_rust_source
    case $1 in
    arm) install_packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user ;;
    windows) install_packages gcc-mingw-w64-x86-64 wine wine64 && start_wine ;;
    esac
}

install_packages() {
    dpkg --status "$@" >/dev/null 2>&1 && return
    local as_root=()
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" apt-get install -y -qq --no-install-recommends "$@"
}

# From conda-forge if micromamba is installed, which leaves the toolchain as it is, and else from rustup.
find_rust_source() {
    local library=lib/rustlib/src/rust/library prefix=$CARGO_TARGET_DIR/conda version
    [[ ! -d $(rustc --print sysroot)/$library ]] || return 0
    command -v micromamba >/dev/null || { rustup component add rust-src && return; }
    version=$(rustc --version | cut -d' ' -f2)
    compgen -G "$prefix/conda-meta/rust-src-$version-*" >/dev/null ||
        micromamba create -y -q -p "$prefix" --override-channels -c conda-forge --no-deps "rust-src=$version"
    export __CARGO_TESTS_ONLY_SRC_ROOT=$prefix/$library
}

# One server stays up for all programs, which would otherwise each wait for Wine to start.
start_wine() {
    [[ ! ${is_wine_running-} ]] || return 0
    mkdir -p "$WINEPREFIX"
    wineserver --persistent >/dev/null 2>&1
    is_wine_running=yes
    wineboot >/dev/null 2>&1
    local random=$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll
    [[ -e $random ]] || x86_64-w64-mingw32-gcc -shared -o "$random" scripts/platforms/process_prng.c
}

# This ends only the server of our own WINEPREFIX.
stop_wine() {
    [[ ! ${is_wine_running-} ]] || wineserver --kill
}
