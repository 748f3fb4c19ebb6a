#!/usr/bin/env bash
# Builds release 0.1 from the git history, and checks how it and this checkout treat each other's stores:
# only a writer upgrades one, and 0.1 then refuses it by name and changes nothing.
set -euo pipefail
cd "$(dirname "$0")/.."
release=9f09e7170a991e8f7c8a551b319ff419229741dd
checkout=$PWD
target=${CARGO_TARGET_DIR:-$checkout/target}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

mkdir -p "$target/release-0.1"
git archive $release | tar -x -C "$target/release-0.1"
CARGO_PROFILE_DEV_OPT_LEVEL=0 CARGO_PROFILE_DEV_DEBUG=0 cargo build --quiet --locked --bin skipstone \
    --manifest-path "$target/release-0.1/tools/Cargo.toml" --target-dir "$target/release-0.1/target"
cargo build --quiet --package skipstone-tools --no-default-features --bin skipstone
old() { "$target/release-0.1/target/debug/skipstone" "$@"; }
new() { "$target/debug/skipstone" "$@"; }
cd "$work"

fail() { echo "FAILED: $*" >&2 && exit 1; }
contents() { find "$1" -type f -exec cksum {} + | sort; }

# refuses FOLDER WORDS COMMAND...: 0.1 must fail with WORDS in its message, and change no file of FOLDER.
refuses() {
    local folder=$1 words=$2 before message
    before=$(contents "$folder")
    if message=$(old "${@:3}" 2>&1); then fail "0.1 ran ${*:3}"; fi
    [[ $message == *"$words"* ]] || fail "0.1 answered ${*:3} with: $message"
    [[ $(contents "$folder") == "$before" ]] || fail "0.1 changed $folder in ${*:3}"
    refusals=$((refusals + 1))
}

refuses_store() {
    local command arguments
    for command in "get 1" "check keys" scan stats verify "backup copy" "export parcel --slots 0-99" \
        "put 1 x" "delete 1" "load keys" compact "reshard --partitions 2"; do
        read -ra arguments <<<"$command"
        refuses "$1" "$1/MANIFEST: it has format version 2" "${arguments[0]}" "$1" "${arguments[@]:1}"
    done
}

refusals=0
seq 1000 >keys
old load store keys 2>/dev/null
old put store logged ''
old scan store >expected
old backup store checkpoint >/dev/null

before=$(contents store)
new scan store | cmp - expected
{ new get store 1 && new check store keys && new stats store && new verify store && new backup store backup; } >/dev/null
[[ $(contents store) == "$before" ]] || fail "a reader changed a store of format 1"

# A crash in the upgrade may leave the two copies beside the old manifest. Both releases go on from there.
cp -r store interrupted
new put store 1 ''
cp store/MANIFEST.[ab] interrupted
old put interrupted 'written by 0.1' ''
new put interrupted 1 ''
new scan interrupted | cmp - <(cat expected && echo 'written by 0.1')

new scan store | cmp - expected
old scan checkpoint | cmp - expected
cp -r "$checkout/tests/format-v2/"{edits,export} .
for folder in store interrupted backup edits; do
    refuses_store $folder
done
refuses export "export/EXPORT: it has format version 2" import checkpoint export

# Without its marker, the folder must not pass for one in which to make a new store.
rm store/MANIFEST
refuses store store/MANIFEST load store keys
echo "release 0.1 refused format 2 and changed nothing, $refusals times"
