//! The checks must pass a right store and catch a wrong one, in every row.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Mutex;

use anyhow::Result;

use super::{Round, disk, load};
use crate::engines::{Engine, Pair, Reader};
use crate::model::Model;
use crate::plan::{self, Contender, Row, Setup};
use crate::worker;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Fault {
    #[default]
    None,
    /// Lookups find what is absent and miss what is present, and scans skip an entry.
    WrongKeys,
    /// The last byte of each value is wrong.
    WrongValues,
    /// Writes after the load are dropped.
    LostWrites,
}

#[derive(Default)]
struct Map {
    entries: Mutex<BTreeMap<Vec<u8>, Vec<u8>>>,
    fault: Fault,
}

impl Map {
    fn serve(&self, value: &[u8]) -> Vec<u8> {
        let mut value = value.to_vec();
        *value.last_mut().unwrap() ^= u8::from(self.fault == Fault::WrongValues);
        value
    }
}

impl Engine for Map {
    fn open(_: &Path, _: Contender, _: &Setup) -> Result<Self> {
        Ok(Map::default())
    }

    fn reader(&self) -> Result<impl Reader> {
        Ok(self)
    }

    fn write_batch<'a>(&self, pairs: impl Iterator<Item = Pair<'a>>) -> Result<()> {
        let kept = pairs.filter(|_| self.fault != Fault::LostWrites);
        self.entries.lock().unwrap().extend(kept.map(|(key, value)| (key.into(), value.into())));
        Ok(())
    }

    fn remove_range(&self, low: &[u8], high: &[u8]) -> Result<()> {
        self.entries.lock().unwrap().retain(|key, _| !(low..high).contains(&&key[..]));
        Ok(())
    }
}

impl Reader for &Map {
    fn get(&mut self, key: &[u8], found: impl FnOnce(Option<&[u8]>)) -> Result<()> {
        let value = self.entries.lock().unwrap().get(key).map(|value| self.serve(value));
        let invented = (self.fault == Fault::WrongKeys).then_some(key);
        found(value.as_deref().xor(invented));
        Ok(())
    }

    fn scan(&mut self, start: &[u8], limit: usize, mut visit: impl FnMut(Pair)) -> Result<()> {
        let entries = self.entries.lock().unwrap();
        let skipped = usize::from(self.fault == Fault::WrongKeys);
        for (key, value) in entries.range(start.to_vec()..).skip(skipped).take(limit) {
            visit((key, &self.serve(value)));
        }
        Ok(())
    }

    fn scan_range(&mut self, low: &[u8], high: &[u8], mut visit: impl FnMut(Pair)) -> Result<()> {
        let count = self.entries.lock().unwrap().range(low.to_vec()..high.to_vec()).count();
        self.scan(low, count, &mut visit)
    }

    fn last_before(&mut self, end: &[u8], visit: impl FnOnce(Pair)) -> Result<()> {
        let entries = self.entries.lock().unwrap();
        let skipped = usize::from(self.fault == Fault::WrongKeys);
        if let Some((key, value)) = entries.range(..end.to_vec()).nth_back(skipped) {
            visit((key, &self.serve(value)));
        }
        Ok(())
    }
}

const SETUP: Setup = Setup { entries: 2000, ..Setup::PLAIN };

fn loaded(fault: Fault) -> (Map, Model) {
    let mut model = Model::new(&SETUP);
    let (map, _) = load::load(|| Ok(Map::default()), &model, Row::LoadBatches).unwrap();
    load::remove_ranges(&map, &mut model, 10).unwrap();
    (Map { fault, ..map }, model)
}

/// The rows in which a store with this fault is caught.
fn caught(fault: Fault, rows: &[Row]) -> Vec<Row> {
    let fails = |&row: &Row| {
        let (map, mut model) = loaded(fault);
        let round = Round { row, state: None, seed: 1, seconds: 0.004 };
        let error = match row.reaches_disk() {
            true => disk::read(&map, &mut model, &SETUP, &round).err(),
            false => worker::run_on_open_store(&map, &mut model, &round).err(),
        };
        error.inspect(|error| assert!(error.to_string().starts_with("wrong answer"))).is_some()
    };
    rows.iter().copied().filter(fails).collect()
}

#[test]
fn every_row_passes_a_right_store_and_catches_wrong_keys() {
    let on_open_store = |row: Row| match row {
        Row::ColdVerify | Row::ColdCompact => false,
        // These two begin with a store of their own.
        Row::Overwrite | Row::PacedWrites => false,
        _ => row.reaches_disk() || (row < Row::Reopen && !row.is_load()),
    };
    let rows = plan::rows(on_open_store);
    assert_eq!(caught(Fault::None, &rows), []);
    assert_eq!(caught(Fault::WrongKeys, &rows), rows);
}

#[test]
fn wrong_values_are_caught() {
    let rows = [
        Row::GetPresent,
        Row::MultiGetPresent,
        Row::Seek,
        Row::EmptyRange,
        Row::LastBefore,
        Row::Scan,
        Row::InsertIfAbsent,
        Row::Mixgraph,
        Row::TwitterCache,
        Row::SkewedBatches,
    ];
    assert_eq!(caught(Fault::WrongValues, &rows), rows);
}

#[test]
fn lost_writes_are_caught() {
    let rows = [
        Row::YcsbA,
        Row::YcsbD,
        Row::YcsbE,
        Row::Mixgraph,
        Row::TwitterCache,
        Row::BesideWriterAbsent,
        Row::Synced8,
    ];
    assert_eq!(caught(Fault::LostWrites, &rows), rows);
}

#[test]
fn a_full_check_passes_only_the_right_store() {
    for fault in [Fault::None, Fault::WrongKeys, Fault::WrongValues] {
        let (map, model) = loaded(fault);
        assert_eq!(load::verify(&map, &model).is_ok(), fault == Fault::None, "{fault:?}");
    }
}
