#!/usr/bin/env bash
# Plants one bug at a time in a copy of the source, and fails unless the quick tests catch each.
#
#   scripts/planted-bugs.sh [PATTERN]     only the bugs whose name matches PATTERN
set -euo pipefail
cd "$(dirname "$0")/.."

pattern=${1:-.}
# shellcheck source=scripts/unoptimised.sh
source scripts/unoptimised.sh
copy=$CARGO_TARGET_DIR/planted
rm -rf "$copy" && mkdir -p "$copy"
git ls-files -z --cached --others --exclude-standard | tar -c --null -T - | tar -x -m -C "$copy"
cd "$copy"
missed=0

# plant NAME TESTS FILE RIGHT WRONG: TESTS must fail once the text RIGHT is replaced with WRONG.
plant() {
    local name=$1 tests=$2 file=$3 right=$4 wrong=$5 source target=(--test faults)
    [[ $name =~ $pattern ]] || return 0
    [[ $tests != interleavings* ]] || target=(--lib)
    source=$(<"$file")
    [[ $source == *"$right"* ]] || { echo "$file no longer has: $right" && exit 1; }
    printf '%s\n' "${source/"$right"/"$wrong"}" >"$file"
    local run=(cargo test --quiet --package skipstone --no-default-features "${target[@]}")
    "${run[@]}" --no-run 2>log || { cat log && exit 1; }
    if "${run[@]}" -- "$tests" >log 2>&1; then
        echo "MISSED  $name" && missed=1
    else
        echo "caught  $name ($tests)"
    fi
    printf '%s\n' "$source" >"$file"
}

# A test that fails anyway would seem to catch everything.
cargo test --quiet --package skipstone --no-default-features --lib --test faults -- \
    crashes::a_power_cut damage::each_byte growth::deleted io_errors log_tail threads::every interleavings

cuts=crashes::a_power_cut
flips=damage::each_byte
plant "the log is not synced" $cuts src/write/log.rs \
    '*failure = self.file.sync()' '*failure = std::io::Result::Ok(())'
plant "a table is not synced" $cuts src/compaction/output.rs '|file| file.sync()' '|_| Ok(())'
plant "the manifest is not synced" $cuts src/directory.rs 'file.sync().doing("sync", &draft)?;' ''
plant "new names are not synced before the manifest" $cuts src/directory.rs 'self.sync()?;' ''
plant "the manifest's name is not synced" $cuts src/directory.rs $'self.sync()\n' $'Result::Ok(())\n'
plant "a frozen log is not synced" $cuts src/write/group_sync.rs 'logs.iter().try' 'logs.iter().rev().take(1).try'
plant "recovery trusts the page cache" io_errors::a_failed src/write/log.rs '&bytes[witnessed..end]' '&bytes[..0]'
plant "recovery leaves a torn tail" log_tail src/write/log.rs 'file.set_len(end as u64)' 'std::io::Result::Ok(())'
plant "a damaged log passes for a torn one" log_tail src/write/replay.rs 'if witnessed_seq > last_seq' 'if false'
plant "a background failure is not reported" io_errors::each src/lifecycle/background.rs \
    'Err(error) => store.work.fail(error.clone()),' 'Err(_) => {}'

plant "a block's checksums are skipped" $flips sstable/src/block.rs 'seed.is_none_or(matches)' '(seed.is_none_or(matches) || true)'
plant "a page's checksum is skipped" $flips sstable/src/pages.rs 'if sum != ' 'if false && sum != '
plant "a log record's checksum is skipped" $flips src/write/log.rs ' && payload_sum == checksum(seed, payload)' ''
plant "the manifest's checksum is skipped" $flips src/directory.rs '.to_le_bytes() == **sum' '.to_le_bytes() == **sum || true'

plant "a compaction discards a delete early" growth::deleted src/compaction/mod.rs 'Retention { is_bottom,' 'Retention { is_bottom: true,'
plant "a range delete is forgotten early" $cuts src/version/mod.rs '.any(|table| table.predates(delete.seq))' '.any(|_| false)'
plant "a compaction ignores snapshots" threads::every src/store/snapshots.rs 'snapshots.dedup();' 'snapshots.clear();'
plant "a write is seen before its sync" threads::every src/store/mod.rs 'let seq = self.sequences.visible();' 'let seq = self.sequences.logged();'

plant "a reader loads its view too early" interleavings::a_reader src/store/mod.rs \
    $'let seq = self.sequences.visible();\n        let view = space.view()?;' \
    'let (view, seq) = (space.view()?, self.sequences.visible());'
plant "an index slot is stored without release" interleavings::a_reader_finds src/memtable/index.rs \
    'slot.store(word, Release)' 'slot.store(word, Relaxed)'
plant "a batch is shown without release" interleavings::a_reader src/write/group_sync.rs \
    'last, Release, Relaxed' 'last, Relaxed, Relaxed'
exit $missed
