# shellcheck shell=bash
# Installs and builds what the server tests need. ci.sh and cluster.sh source it.
#
# SKIPSTONE_SERVER  a valkey-server or redis-server to use, with its -cli beside it. By default it
#                   is Valkey from conda-forge if micromamba is here, or else Debian's Redis.
# SKIPSTONE_PROFILE the Cargo profile, dev or release.

set -euo pipefail
# Cargo would read a relative path from each folder that it is run in.
[[ -z ${CARGO_TARGET_DIR:-} ]] || CARGO_TARGET_DIR=$(realpath -m "$CARGO_TARGET_DIR")
cd "$(dirname "${BASH_SOURCE[0]}")"
target=${CARGO_TARGET_DIR:-$(realpath -m ../target)}
kit=$target/integrations
mkdir -p "$kit"

# Installs whichever of these Debian packages are missing.
debian() {
    local sudo=()
    [[ $EUID == 0 ]] || sudo=(sudo)
    if dpkg -s "$@" >/dev/null 2>&1; then return; fi
    "${sudo[@]}" apt-get update -qq
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
}

# Installs a Debian package only if the program is not on the path some other way.
program() {
    command -v "$1" >/dev/null || debian "$2"
}

program cc build-essential
program openssl openssl
program python3 python3
python3 -c 'import ensurepip' 2>/dev/null || debian python3-venv
# The module's bindings are generated with libclang.
compgen -G '/usr/lib/llvm-*/lib/libclang*.so*' >/dev/null || debian libclang-dev

if [[ -z ${SKIPSTONE_SERVER:-} ]] && command -v micromamba >/dev/null; then
    SKIPSTONE_SERVER=$kit/valkey/bin/valkey-server
    [[ -x $SKIPSTONE_SERVER ]] ||
        micromamba create -qy -p "$kit/valkey" --override-channels -c conda-forge valkey-server=9
elif [[ -z ${SKIPSTONE_SERVER:-} ]]; then
    # The redis-server package would start a service. This one has the same program, which takes
    # its role from the name that it is run by.
    debian redis-tools
    ln -sf /usr/bin/redis-check-rdb "$kit/redis-server"
    ln -sf /usr/bin/redis-cli "$kit/redis-cli"
    SKIPSTONE_SERVER=$kit/redis-server
fi

[[ -x $kit/python/bin/pip ]] || python3 -m venv "$kit/python"
"$kit/python/bin/pip" install -q -r requirements.txt
PATH=$kit/python/bin:$PATH

profile=${SKIPSTONE_PROFILE:-dev}
# Built apart from the module, the program reuses what the workspace's own tests have compiled.
# Naming an example gives the dependencies the features that they had then.
cargo build --locked --profile "$profile" --manifest-path ../Cargo.toml --bin skipstone --example tenant_cache
cargo build --locked --profile "$profile" -p skipstone-valkey
export SKIPSTONE_SERVER SKIPSTONE_BUILT=$target/${profile/dev/debug}
