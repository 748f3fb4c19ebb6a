#!/usr/bin/env bash
# Plants one bug at a time in a copy of the source, and fails unless the quick tests catch each.
#
#   scripts/planted-bugs.sh [PATTERN]     only the bugs whose name matches PATTERN
#   scripts/planted-bugs.sh --check       builds nothing: only checks that each bug can be planted
set -euo pipefail
cd "$(dirname "$0")/.."

pattern=${1:-.}
failed=0
declare -A has_passed

if [[ $pattern != --check ]]; then
    # shellcheck source=scripts/unoptimised.sh
    source scripts/unoptimised.sh
    copy=$CARGO_TARGET_DIR/planted
    rm -rf "$copy" && mkdir -p "$copy"
    git ls-files -z --cached --others --exclude-standard | tar -c --null -T - | tar -x -m -C "$copy"
    cd "$copy"
fi

# run_tests TESTS: runs the tests with that in their name, into the file `log`. They are among the fault
# tests, unless `store/` or `filters/` comes first. It ends the script if they do not build.
run_tests() {
    local run=(cargo test --quiet --package)
    case $1 in
    interleavings*) run+=(skipstone --lib) ;;
    store/*) run+=(skipstone --test store) ;;
    filters/*) run+=(skipstone-filter --test filters) ;;
    *) run+=(skipstone --test faults) ;;
    esac
    "${run[@]}" --no-run 2>log || { cat log && exit 1; }
    "${run[@]}" -- "${1#*/}" >log 2>&1
}

# judge NAME TESTS: TESTS must fail. The model test must also shrink its failure to a short case.
judge() {
    local name=$1 tests=$2 operations
    if run_tests "$tests"; then
        echo "MISSED  $name" && failed=1
    elif [[ $tests != store/model* ]]; then
        echo "caught  $name ($tests)"
    elif operations=$(grep -oE 'shrunk to 1?[0-9] operations' log); then
        echo "caught  $name ($tests, $operations)"
    else
        echo "NOT SHRUNK to under 20 operations  $name" && failed=1
    fi
}

# plant NAME TESTS FILE RIGHT WRONG: TESTS must fail once the text RIGHT is replaced with WRONG.
plant() {
    local name=$1 tests=$2 file=$3 right=$4 wrong=$5 source=
    [[ $pattern == --check || $name =~ $pattern ]] || return 0
    [[ ! -f $file ]] || source=$(<"$file")
    if [[ $source != *"$right"* || ${source#*"$right"} == *"$right"* ]]; then
        echo "STALE   $name: $file must have this exactly once: $right" && failed=1
        return 0
    fi
    [[ $pattern != --check ]] || return 0

    # A test that fails anyway would seem to catch everything.
    [[ ${has_passed[$tests]:-} ]] || run_tests "$tests" || { cat log && exit 1; }
    has_passed[$tests]=yes
    printf '%s\n' "${source/"$right"/"$wrong"}" >"$file"
    judge "$name" "$tests"
    printf '%s\n' "$source" >"$file"
}

cuts=crashes::a_power_cut
flips=damage::each_byte
model=store/model::every_filter_policy_with_one_partition

# The log and the tables.
plant "the log is not synced" $cuts src/write/wal.rs \
    '*failure = self.file.sync()' '*failure = std::io::Result::Ok(())'
plant "a table is not synced" $cuts src/compaction/sink.rs '|file| file.sync()' '|_| Ok(())'
plant "a flush's last tables are not synced" $cuts src/compaction/flush.rs 'syncs.sync()?;' ''
plant "a frozen log is not synced" $cuts src/write/group_commit.rs 'logs.iter().try' 'logs.iter().rev().take(1).try'
plant "recovery trusts the page cache" io_errors::a_failed src/write/wal.rs '&bytes[synced..end]' '&bytes[..0]'
plant "recovery leaves a torn tail" log_tail src/write/wal.rs 'file.set_len(end as u64)' 'std::io::Result::Ok(())'
plant "a damaged log passes for a torn one" log_tail src/write/replay.rs 'if synced_seq > last_seq' 'if false'
plant "a write into a map lacks a byte" $cuts src/write/wal.rs \
    'map.write_at(record, self.end)' 'map.write_at(&record[1..], self.end)'
plant "a log that a backup has linked to is written in place" identity::a_copy_made src/write/wal.rs \
    'doing("open", &path)?.has_other_names' 'doing("open", &path).is_err()'
plant "a background failure is not reported" io_errors::each src/engine/threads.rs \
    'Err(error) => store.report(error.clone()),' 'Err(_) => {}'

# The manifest.
plant "a new file of the manifest is not synced" $cuts src/fs/directory.rs 'file.sync().doing("sync", &draft)?;' ''
plant "an edit is not synced before it is mirrored" $cuts src/manifest/writer.rs 'first.sync()' 'std::io::Result::Ok(())'
plant "an edit's mirror is not synced" $cuts src/manifest/writer.rs '|()| second.sync()' 'Ok'
plant "new names are not synced before an edit" $cuts src/manifest/writer.rs \
    $'lists them is.\n        self.directory.sync()?;' 'lists them is.'
plant "an edit leaves out the tables that it removes" $cuts src/catalog/changes.rs \
    'changes.extend(old_tables.into_keys().map(Change::RemoveTable));' ''
plant "a damaged copy of the manifest is not mended" $flips src/manifest/reader.rs '(!is_confirmed).then_some' 'false.then_some'
plant "an older manifest is believed" damage::an_older src/engine/unlisted.rs '(is_ours && is_new && is_later)' 'false'
plant "a rewritten manifest is not synced before the marker" crashes::the_upgrade src/manifest/writer.rs \
    'self.directory.sync().map(|()| file)' 'Result::Ok(file)'

# The format.
plant "an upgrade replaces the old manifest first" crashes::the_upgrade src/manifest/writer.rs \
    $'writer.rewrite(state)?;\n' $'writer.write_marker(0, time_ms)?;\nwriter.rewrite(state)?;\n'
plant "writer and reader both change a record's seed" store/format::writing src/manifest/files.rs \
    '.wrapping_add(offset as u64)' '.wrapping_sub(offset as u64)'
plant "a table no longer says which partition it is of" store/format::writing src/compaction/output.rs \
    'owner.partition + partition as u32' 'owner.partition'

# A store's identity.
plant "the store goes by its path" $cuts src/fs/directory.rs 'held.unwrap_or_else(|| fs.clone())' 'fs.clone()'
plant "a copy keeps its original's ID" identity src/manifest/writer.rs 'if is_copy {' 'if false {'
plant "a copy takes its new ID before its manifest is whole" crashes::the_first src/manifest/writer.rs \
    '= &stored.unconfirmed_copy {' '= stored.unconfirmed_copy.as_ref().filter(|_| !is_copy) {'
plant "a reader follows any store" identity src/engine/follow.rs 'self.store_id == before.store_id' 'true'
plant "another store's files are garbage" identity src/engine/unlisted.rs 'is_ours.then_some(path)' 'Some(path)'
plant "a writer edits a manifest that was replaced" identity src/store/publish.rs \
    'manifest.check_is_ours()' 'Result::Ok(())'

# The clock, and shortages.
plant "the clock never steps back" $cuts src/clock.rs 'latest - now <= MAX_HELD_STEP_MS' 'true'
plant "an expired value uncovers an older one" $cuts src/compaction/retention.rs 'Some(Version::tombstone(version.seq))' 'None'
plant "a shortage is reported after it is over" shortages::a_merge src/store/health.rs '_ if error.is_shortage() => {}' ''

# Checksums.
plant "a block's checksums are skipped" $flips sstable/src/block.rs 'seed.is_none_or(matches)' '(seed.is_none_or(matches) || true)'
plant "a page's checksum is skipped" $flips sstable/src/pages.rs 'if sum != ' 'if false && sum != '
plant "a log record's checksum is skipped" $flips src/write/wal.rs ' && payload_sum == checksum(seed, payload)' ''
plant "a header's checksum is skipped" $flips src/fs/frame.rs '.to_le_bytes() == **sum' '.to_le_bytes() == **sum || true'
plant "an edit's checksum is skipped" $flips src/manifest/files.rs ' && sum == self.checksum(offset, edit)' ''

# What compaction keeps.
plant "a tombstone is dropped early" $model src/compaction/retention.rs \
    'self.is_bottom && oldest.is_tombstone()' 'oldest.is_tombstone()'
plant "snapshots are ignored" $model src/compaction/retention.rs 'snapshots.dedup();' 'snapshots.clear();'
plant "a merge takes itself for the bottom" growth::deleted src/compaction/job.rs 'is_bottom: step.is_bottom' 'is_bottom: true'
plant "a range tombstone is forgotten early" $cuts src/catalog/layout.rs '.any(|table| table.predates(tombstone.seq))' '.any(|_| false)'
plant "a snapshot loses versions beside writers" threads::every src/compaction/retention.rs 'snapshots.dedup();' 'snapshots.clear();'

# Merges in slices.
plant "a cut takes itself for the bottom" $cuts src/compaction/job.rs \
    'run.number < target_run' 'run.number < target_run && inputs.len() > 1'
plant "a slice leaves out a table that overlaps its stretch" $cuts src/compaction/slices.rs \
    'last.max_key = last.max_key.max(table.max_key);' 'last.max_key = table.max_key;'
plant "an edit leaves out a table that has only moved" store/upkeep src/catalog/changes.rs \
    '.is_none_or(|(old_place, _)| old_place != place)' '.is_none()'

# Transactions.
conflicts=store/transactions::any_kind
plant "a commit is not checked under the lock" $conflicts src/transaction/mod.rs \
    'conflict = self.find_conflict(&footprint, checked_seq)?;' 'let _ = checked_seq;'
plant "a scan is not part of what was read" store/serializable::seeded src/transaction/read_set.rs \
    '!ranges.is_empty() &&' 'false &&'
plant "a conflict that was flushed is missed" $conflicts src/read/changes.rs 'self.view.min_read_seq <= seq' 'seq < u64::MAX'
plant "a key that expires is no conflict" store/transactions::a_lease src/transaction/mod.rs '!self.runs_alone' 'false'

# Range filters.
plant "a range that meets two tables is ruled out" $cuts src/read/query.rs \
    '_ => (RangeVerdict::Seek, None),' '_ => (RangeVerdict::SkippedByRangeFilter, None),'
plant "a range filter stops at a bound's first segment" filters/range::no_range_that filter/src/range/mod.rs \
    'first..first + 2' 'first..first + 1'

# Repairs.
plant "a repair uncovers older values" repair::tables::the_filter src/repair/tables.rs \
    'output.add(key, [Version::tombstone(older.seq)])' 'Ok(())'
plant "a repair keeps the value of a damaged record" repair::logs src/repair/logs.rs \
    'if at < RECORD_HEADER_BYTES { Trust::Whole }' 'if at < usize::MAX { Trust::Whole }'
plant "a repair removes files before its edit" $cuts src/repair/mod.rs \
    'let durable_seq = manifest' 'replaced.iter().for_each(|path| directory.discard(path)); let durable_seq = manifest'

# Backups.
plant "a backup's table is not synced" backups::a_crash_at src/bulk/image.rs 'file.sync().doing("sync", path)?;' ''
plant "a refresh does not allow for its new tables first" backups::a_crash_at src/bulk/backup/folder.rs \
    'ManifestWriter::create(directory, store_id, &same, time_ms)?;' ''
plant "a backup keeps a layer that the store has lost" store/backups::writes_that src/bulk/layers.rs \
    '.1 != fingerprint' '.1 != fingerprint && false'

# What readers see.
plant "a write is seen before its sync" threads::every src/store/mod.rs \
    'self.read_from(self.sequences.visible(),' 'self.read_from(self.sequences.logged(),'
plant "a reader loads its view too early" interleavings::a_reader src/store/mod.rs \
    'seq: seq.max(view.min_read_seq)' 'seq: self.sequences.visible().max(view.min_read_seq)'
plant "an index slot is stored without release" interleavings::a_reader_finds src/memtable/index.rs \
    'slot.store(word, Release)' 'slot.store(word, Relaxed)'
plant "a batch is made visible without release" interleavings::a_reader src/store/sequences.rs \
    'last, Release, Relaxed' 'last, Relaxed, Relaxed'
exit $failed
