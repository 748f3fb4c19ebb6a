//! A second reader of format 2, which follows `docs/format.md` and panics at anything else.
//!
//! Of the store it uses only the hash and the decoder of integers. It does not look inside filters
//! or zstd frames, nor at the index above its leaves.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use skipstone_filter::hash;
use skipstone_sstable::codec::{Decoder, checksum};

use super::Files;

/// A store's keyspaces, by name.
pub type Reading = BTreeMap<String, Keyspace>;

#[derive(Default, PartialEq)]
pub struct Keyspace {
    /// As they are stored.
    settings: Vec<u8>,
    pub entries: BTreeMap<Vec<u8>, Put>,
}

/// A value and its expiry.
type Put = (Vec<u8>, Option<u64>);
/// A key, a sequence number, and `None` for a tombstone.
type Write<'a> = (&'a [u8], u64, Option<Put>);

/// A keyspace as the manifest's edits and the logs leave it.
#[derive(Default)]
struct Listed<'a> {
    settings: &'a [u8],
    /// The changes that added them, by file number.
    tables: BTreeMap<u64, &'a [u8]>,
    /// Low and high, by sequence number.
    range_tombstones: BTreeMap<u64, [&'a [u8]; 2]>,
    writes: Vec<Write<'a>>,
}

pub struct Reader<'a> {
    pub files: &'a Files,
    /// The kinds of things that it has met.
    pub kinds: BTreeSet<String>,
}

fn varints<const N: usize>(input: &mut Decoder) -> [u64; N] {
    std::array::from_fn(|_| input.varint().unwrap())
}

fn strings<'a, const N: usize>(input: &mut Decoder<'a>) -> [&'a [u8]; N] {
    std::array::from_fn(|_| input.bytes().unwrap())
}

fn list<'a, T>(input: &mut Decoder<'a>, mut item: impl FnMut(&mut Decoder<'a>) -> T) -> Vec<T> {
    input.list(|input| Some(item(input))).unwrap()
}

/// The bytes that `read` takes from `input`.
fn taken<'a>(input: &mut Decoder<'a>, read: impl FnOnce(&mut Decoder<'a>)) -> &'a [u8] {
    let before = input.rest();
    read(input);
    &before[..before.len() - input.rest().len()]
}

/// What `read` makes of `bytes`, all of which it must take.
fn whole<'a, T>(bytes: &'a [u8], read: impl FnOnce(&mut Decoder<'a>) -> T) -> T {
    let mut input = Decoder::new(bytes);
    let result = read(&mut input);
    assert_eq!(input.rest(), b"");
    result
}

#[track_caller]
fn check_sum(stored: &[u8], id: u64, offset: usize, bytes: &[u8]) {
    assert_eq!(stored[..4], checksum(id.wrapping_add(offset as u64), bytes).to_le_bytes());
}

fn unframe<'a>(bytes: &'a [u8], magic: &str) -> &'a [u8] {
    let (checked, sum) = bytes.split_at(bytes.len() - 4);
    check_sum(sum, 0, 0, checked);
    assert_eq!(checked[..12], [magic.as_bytes(), b"\n\x02\0\0\0"].concat());
    &checked[12..]
}

impl<'a> Reader<'a> {
    fn file(&self, folder: &str, name: &str) -> &'a [u8] {
        &self.files[&Path::new(folder).join(name)]
    }

    fn kind(&mut self, what: &str, kind: u8) -> u8 {
        self.kinds.insert(format!("{what} {kind}"));
        kind
    }

    /// The store's ID, and its edits.
    fn manifest(&self, folder: &str) -> (u128, Vec<&'a [u8]>) {
        let copy = self.file(folder, "MANIFEST.a");
        assert_eq!(copy, self.file(folder, "MANIFEST.b"));
        let (id, _home) =
            whole(unframe(&copy[..40], "SKIPEDT"), |it| (it.u128().unwrap(), it.u64()));
        let (mut input, mut edits) = (Decoder::new(&copy[40..]), Vec::new());
        while let Some(len) = input.u32() {
            let (offset, sum) = (copy.len() - input.rest().len() - 4, input.take(4).unwrap());
            let edit = input.take(len as usize).unwrap();
            check_sum(sum, id as u64, offset, edit);
            edits.push(edit);
        }
        let marker = unframe(self.file(folder, "MANIFEST"), "SKIPMAN");
        let (marked_id, [last_edit, _, _]) = whole(marker, |it| (it.u128().unwrap(), varints(it)));
        let numbers = edits.iter().map(|edit| Decoder::new(edit).varint().unwrap());
        assert!(marked_id == id && numbers.eq(last_edit + 1 - edits.len() as u64..=last_edit));
        (id, edits)
    }

    pub fn store(&mut self, folder: &str) -> Reading {
        let ((store_id, edits), mut keyspaces) = (self.manifest(folder), BTreeMap::new());
        let (mut seq, mut logs) = (0, Vec::new());
        for edit in edits {
            whole(edit, |input| {
                [_, seq, _, _, _] = varints(input);
                logs = list(input, |input| (input.varint().unwrap(), input.u64().unwrap()));
                list(input, |input| self.change(input, &mut keyspaces));
            });
        }
        for (number, id) in logs {
            let log = self.file(folder, &format!("{number:06}.wal"));
            let header = whole(unframe(&log[..40], "SKIPLOG"), |it| (it.u64(), it.u128()));
            assert_eq!(header, (Some(id), Some(store_id)));
            self.records(log, id, &mut seq, &mut keyspaces);
        }
        let mut reading = Reading::new();
        for (id, mut listed) in keyspaces {
            for (number, &change) in &listed.tables {
                let table = self.file(folder, &format!("{number:06}.sst"));
                listed.writes.extend(self.table(table, change, (store_id, id)));
            }
            let name = String::from_utf8_lossy(Decoder::new(listed.settings).bytes().unwrap());
            reading.insert(name.into(), listed.resolve());
        }
        reading
    }

    fn change(&mut self, input: &mut Decoder<'a>, keyspaces: &mut BTreeMap<u64, Listed<'a>>) {
        let id = input.varint().unwrap();
        let keyspace = keyspaces.entry(id).or_default();
        match self.kind("change", input.u8().unwrap()) {
            0 => keyspace.settings = taken(input, |input| self.settings(input)),
            1 => drop(keyspaces.remove(&id)),
            2 => {
                let number = input.varint().unwrap();
                let read = |it: &mut Decoder| _ = (it.u64(), varints::<7>(it), strings::<2>(it));
                keyspace.tables.insert(number, taken(input, read));
            }
            3 => _ = keyspace.tables.remove(&input.varint().unwrap()).unwrap(),
            4 => {
                let bounds = strings(input);
                keyspace.range_tombstones.insert(input.varint().unwrap(), bounds);
            }
            5 => _ = keyspace.range_tombstones.remove(&input.varint().unwrap()).unwrap(),
            kind => panic!("a change of kind {kind}"),
        }
    }

    fn settings(&mut self, input: &mut Decoder) {
        let _name_and_policy = (input.bytes(), input.u8(), list(input, |input| input.take(10)));
        self.prefix_rule(input);
        let _compression = input.u8();
        let _key_length_and_ttl = (list(input, varints::<1>), list(input, varints::<1>));
        let _metadata_routing_and_range_bits = (strings::<2>(input), list(input, varints::<1>));
    }

    fn prefix_rule(&mut self, input: &mut Decoder) {
        input.take(
            [0, 2, 1][usize::from(self.kind("prefix rule", input.clone().u8().unwrap()))] + 1,
        );
    }

    fn records(
        &mut self,
        log: &'a [u8],
        id: u64,
        seq: &mut u64,
        all: &mut BTreeMap<u64, Listed<'a>>,
    ) {
        let mut start = 40;
        while log[start..].iter().any(|&byte| byte != 0) {
            let (record, mut input) = (&log[start..], Decoder::new(&log[start + 4..]));
            let (len, payload_sum) = (input.u32().unwrap() as usize, input.take(4).unwrap());
            assert!(input.u64() == Some(*seq + 1) && input.u64() <= Some(*seq));
            let mut payload = Decoder::new(input.take(len).unwrap());
            check_sum(record, id, start, &record[4..28]);
            check_sum(payload_sum, id, start, payload.rest());
            while let Some(kind) = payload.u8() {
                *seq += 1;
                let keyspace = all.get_mut(&payload.varint().unwrap()).unwrap();
                let key = payload.bytes().unwrap();
                let expiry = (kind == 2).then(|| payload.varint().unwrap());
                let last = (kind != 1).then(|| payload.bytes().unwrap());
                match self.kind("operation", kind) {
                    3 => _ = keyspace.range_tombstones.insert(*seq, [key, last.unwrap()]),
                    _ => keyspace.writes.push((key, *seq, last.map(|it| (it.to_vec(), expiry)))),
                }
            }
            start += 28 + len;
        }
    }

    /// The writes in a table, unless it is compressed. `listed` is what the manifest says of it.
    fn table(&mut self, file: &'a [u8], listed: &[u8], owner: (u128, u64)) -> Vec<Write<'a>> {
        let (id, [partition, _, base_seq, _, size, entries, max_seq], bounds) =
            whole(listed, |it| (it.u64().unwrap(), varints(it), strings::<2>(it)));
        assert_eq!(size, file.len() as u64);
        let sections = self.sections(file, id);
        let (is_compressed, blocks) = whole(&sections[&3], |input| {
            let is_compressed = self.kind("compression", input.u8().unwrap()) == 1;
            let [counted, _, _, _, _, _, blocks, _, _, greatest, _] = varints(input);
            assert_eq!((counted, greatest, strings(input)), (entries, max_seq, bounds));
            let owners = list(input, |input| (input.u128().unwrap(), varints::<3>(input)));
            let [(store_id, [_, keyspace, written_for])] = owners[..] else { panic!("no owner") };
            assert_eq!(
                (store_id >> 64, keyspace, written_for),
                (owner.0 >> 64, owner.1, partition)
            );
            (is_compressed, blocks as usize)
        });
        let mut writes = Vec::new();
        for number in 0..blocks {
            let mut links = Decoder::new(&sections[&1][number / 15 * 128 + 64 + number % 15 * 4..]);
            let [start, end] = [(); 2].map(|()| 16 * links.u32().unwrap() as usize);
            let block = &file[start..end];
            if is_compressed {
                check_sum(block, id, start, &block[4..]);
                let mut input = Decoder::new(&block[4..]);
                let (_len, frame) = (input.varint(), input.bytes().unwrap());
                assert!(frame.starts_with(b"\x28\xb5\x2f\xfd") && input.rest().len() < 16);
            } else {
                writes.extend(self.block(block, id.wrapping_add(start as u64)));
            }
        }
        writes.iter_mut().for_each(|write| write.1 = write.1.max(base_seq));
        writes
    }

    /// The content of the last section of each kind.
    fn sections(&mut self, file: &[u8], id: u64) -> BTreeMap<u8, Vec<u8>> {
        let content = |offset: usize, len: usize| {
            let mut content = Vec::new();
            for page in file[offset..offset + len + 4 * len.div_ceil(1020)].chunks(1024) {
                let (bytes, sum) = page.split_at(page.len() - 4);
                check_sum(sum, id, offset + content.len() / 1020 * 1024, bytes);
                content.extend(bytes);
            }
            content
        };
        let footer = &file[file.len() - 36..];
        let mut input = Decoder::new(footer);
        let directory = content(input.u64().unwrap() as usize, input.u32().unwrap() as usize);
        assert_eq!(
            (input.u64(), input.u32(), &footer[28..]),
            (Some(id), Some(2), &b"SKIPSST\n"[..])
        );
        check_sum(input.rest(), 0, 0, &footer[..24]);
        let section = |input: &mut Decoder| {
            let (kind, is_required) = (self.kind("section", input.u8().unwrap()), input.u8());
            let ([offset, len], [parameters]) = (varints(input), strings(input));
            let content = content(offset as usize, len as usize);
            assert_eq!(is_required, Some(matches!(kind, 1 | 3).into()));
            whole(parameters, |input| (kind == 2).then(|| self.prefix_rule(input)));
            if matches!(kind, 2 | 4) {
                assert_eq!((&content[..4], content[8]), (&b"SKFL"[..], 1));
                self.kind("filter", content[9]);
            }
            (kind, content)
        };
        whole(&directory, |input| list(input, section)).into_iter().collect()
    }

    fn block(&mut self, block: &'a [u8], seed: u64) -> Vec<Write<'a>> {
        let u16_at = |at: usize| usize::from(Decoder::new(&block[at..]).u16().unwrap());
        let (count, padding, mut writes) = (u16_at(4), u16_at(6), Vec::new());
        check_sum(block, seed, 0, &block[4..8 + 3 * count]);
        let offset = |n| if n < count { u16_at(8 + count + 2 * n) } else { block.len() - padding };
        for number in 0..count {
            let (start, entry) = (offset(number), &block[offset(number)..offset(number + 1)]);
            let mut input = Decoder::new(&entry[4..]);
            let key = input.bytes().unwrap();
            assert_eq!(block[8 + number], (hash(key) >> 24) as u8);
            let (mut checked, mut lines) = (entry.len(), Vec::new());
            if input.rest()[0] == 0xf0 {
                self.kinds.insert("history".into());
                let (_, count) = (input.u8(), input.u32().unwrap());
                checked -= input.rest().len();
                lines.extend((0..count).map(|_| (input.u64().unwrap(), input.take(4).unwrap())));
            }
            check_sum(entry, seed, start, &entry[4..checked]);
            let (mut lines, all_bytes, mut newer_seq) = (lines.into_iter(), input.rest().len(), 0);
            while !input.rest().is_empty() {
                let position = (all_bytes - input.rest().len()) as u64;
                let bytes = taken(&mut input, |input| writes.push(self.version(key, input)));
                if let Some((listed_position, sum)) = lines.next() {
                    assert_eq!(listed_position, position);
                    check_sum(sum, seed, start + newer_seq as usize, bytes);
                }
                newer_seq = writes[writes.len() - 1].1;
            }
        }
        writes
    }

    fn version(&mut self, key: &'a [u8], input: &mut Decoder) -> Write<'a> {
        let (flags, mut seq) = (input.u8().unwrap(), [0; 8]);
        let (kind, seq_len) = (self.kind("version", flags >> 4), usize::from(flags & 7));
        seq[..seq_len].copy_from_slice(input.take(seq_len).unwrap());
        let expiry = (kind == 2).then(|| input.u64().unwrap());
        let value = if flags & 8 != 0 { input.bytes() } else { input.take(input.rest().len()) };
        (key, u64::from_le_bytes(seq), (kind != 1).then(|| (value.unwrap().to_vec(), expiry)))
    }

    pub fn check_backup_label(&mut self, folder: &str, source: &str) {
        let ((_, edits), (source_id, source_edits)) =
            (self.manifest(folder), self.manifest(source));
        let (mut edit, mut keyspaces) = (Decoder::new(edits[0]), BTreeMap::new());
        let [_, flushed_seq, _, _, next_keyspace_id] = varints(&mut edit);
        assert_eq!(edit.u8(), Some(0), "a backup has no logs");
        let changes = list(&mut edit, |it| hash(taken(it, |it| self.change(it, &mut keyspaces))));
        // These two are small enough to be their own varints.
        let head = hash(&[flushed_seq as u8, next_keyspace_id as u8, 0]);
        let fingerprint = changes.into_iter().fold(head, u64::wrapping_add);
        let source_edit = Decoder::new(source_edits[source_edits.len() - 1]).varint().unwrap();
        let own_tables = keyspaces[&0].tables.range(1_000_000..);
        let ids = own_tables.map(|(_, change)| vec![Decoder::new(change).u64().unwrap()]);

        whole(unframe(self.file(folder, "BACKUP"), "SKIPBAK"), |input| {
            assert_eq!(list(input, |input| input.u128().unwrap()), [source_id]);
            assert_eq!(varints::<2>(input)[1], hash(self.file(source, "REPAIRED")));
            assert_eq!(varints(input), [1, fingerprint, source_edit]);
            let layers = list(input, |it| (varints::<3>(it), list(it, |it| it.varint().unwrap())));
            assert_eq!(layers[1].0[..2], [0, flushed_seq]);
            assert!(layers.into_iter().map(|layer| layer.1).eq(ids));
            assert_eq!(input.u8(), Some(0), "no edition is being switched to");
        });
    }

    /// The first and last slot and their count, and the time of the import that left keys out.
    pub fn export_label(&self, folder: &str) -> ([u64; 3], u64) {
        let [slots @ .., _seq] =
            whole(unframe(self.file(folder, "EXPORT"), "SKIPEXP"), varints::<4>);
        (slots, whole(unframe(self.file(folder, "IMPORTED"), "SKIPIMP"), Decoder::u64).unwrap())
    }

    pub fn check_note_of_damage(&self, folder: &str, table: &str) {
        let (note, table) = (self.file(folder, "DAMAGED"), self.file(folder, table));
        let id = Decoder::new(&table[table.len() - 24..]).u64().unwrap();
        assert_eq!(whole(unframe(note, "SKIPDMG"), |input| list(input, varints)), [[id]]);
    }
}

impl Listed<'_> {
    /// Each key's newest write, unless that is a tombstone or a newer range tombstone covers it.
    fn resolve(mut self) -> Keyspace {
        self.writes.sort_by_key(|write| write.1);
        let mut entries = BTreeMap::new();
        for (key, seq, put) in self.writes {
            let covers = |&[low, high]: &[&[u8]; 2]| low <= key && (high.is_empty() || key < high);
            let is_covered = self.range_tombstones.range(seq + 1..).any(|each| covers(each.1));
            match put.filter(|_| !is_covered) {
                Some(put) => entries.insert(key.to_vec(), put),
                None => entries.remove(key),
            };
        }
        Keyspace { settings: self.settings.to_vec(), entries }
    }
}
