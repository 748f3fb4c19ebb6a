# shellcheck shell=bash
# Sourced by platforms.sh: a sample of each kind of file, and what another platform must find in it.
# Both work in the current folder, with the `skipstone` that is on the path.

write_samples() {
    seq --format 'key%05g' 20000 >keys
    seq --format 'absent%g' 20000 >absent
    sed 's/.*/&\tvalue of &/' keys >rows
    local load=(skipstone load store rows --keys text --key-column 1 --value-column 2 --partitions 3)
    "${load[@]}" --filter bloom --range-filter 10
    "${load[@]}" --filter ribbon --compression zstd --keyspace packed
    # These two stay in the log.
    skipstone put store late 'in the log'
    skipstone delete store key00001
    cp --recursive store unflushed
    skipstone backup store backup
    skipstone export store export --slots 0-16383

    mkdir filters
    skipstone filter build filters/bloom keys --kind bloom --shards 3
    skipstone filter build filters/ribbon keys --kind ribbon --shards 3
    skipstone filter build filters/wide-ribbon keys --kind ribbon --rate 1e-6
    head -n 1000 keys | skipstone filter build filters/grown --capacity 1000
    skipstone filter add filters/grown keys
    false_positives >false-positives
}

false_positives() {
    local filter
    for filter in bloom ribbon grown; do
        skipstone filter check "filters/$filter" absent
    done
}

check_samples() {
    local store filter
    { tail -n +2 rows && printf 'late\tin the log\n'; } >expected
    skipstone restore backup restored
    skipstone import imported export --partitions 2
    for store in unflushed store backup restored imported; do
        skipstone verify "$store"
        skipstone scan "$store" | cmp - expected
        # Unlike a scan, lookups go through the tables' filters.
        skipstone check "$store" keys | cmp - <(tail -n +2 keys)
    done
    skipstone check store keys --keyspace packed --with-values | cmp - rows
    skipstone scan store --prefix key1234 | cmp - <(grep ^key1234 rows)
    # A writer takes over the log, and merges the tables with its own.
    skipstone put unflushed key00001 'value of key00001'
    skipstone compact unflushed
    skipstone scan unflushed | cmp - <(head -n 1 rows && cat expected)

    for filter in filters/*; do
        skipstone filter check "$filter" keys | cmp - keys
    done
    false_positives | cmp - false-positives
    skipstone filter add filters/grown absent
    skipstone filter check filters/grown absent | cmp - absent
    skipstone filter check filters/grown keys | cmp - keys
}
