//! From the paths on the command line to open tables, and the tally of what could not be read.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Error, Result, bail};
use serde_json::{Value, json};
use skipstone::inspect::{self, Listing, RangeDeleteListing};
use skipstone_sstable::Table;

use crate::bounds::Bounds;
use crate::escape::{harmless, quoted};
use crate::format::{Encoding, EncodingArgs, KeyFormat};
use crate::output::{JsonFlag, Output, Status, describe, note};

#[derive(clap::Args)]
pub(super) struct TableArgs {
    /// Files, or stores
    #[arg(required = true)]
    pub path: Vec<PathBuf>,
    /// Of a store, only this keyspace [default: all]
    #[arg(long, value_name = "NAME")]
    pub keyspace: Option<String>,
    #[command(flatten)]
    encodings: EncodingArgs,
    /// Short for --keys hex --values hex
    #[arg(long, conflicts_with_all = ["keys", "values"])]
    hex: bool,
    #[command(flatten)]
    pub json: JsonFlag,
}

/// Where a table comes from, and how to show its keys.
#[derive(Clone)]
pub(super) struct Source {
    /// Its path, safe to print.
    pub name: String,
    /// Known if a manifest lists the table.
    place: Option<Place>,
    pub format: KeyFormat,
    /// A bulk load's entries hold no sequence number; the manifest has one for them all.
    pub base_seq: u64,
}

#[derive(Clone)]
struct Place {
    keyspace: String,
    partition: usize,
    level: usize,
}

/// Range tombstones live in the manifest, and hide versions in any table of their keyspace.
pub(super) struct RangeTombstone {
    keyspace: String,
    pub format: KeyFormat,
    listing: RangeDeleteListing,
}

/// For each folder, the tables that its manifest lists, by file name. Listing a store opens all its
/// tables, so it must not be done again for each of `store/*.sst`.
type Folders = HashMap<PathBuf, HashMap<OsString, Source>>;

/// The tables that a command works on.
#[derive(Default)]
pub(super) struct Tables {
    tables: Vec<(Source, Arc<Table>)>,
    pub range_deletes: Vec<RangeTombstone>,
    /// Each has been reported on standard error.
    pub errors: Vec<String>,
}

impl TableArgs {
    pub fn open(&self) -> Result<Tables> {
        let (mut tables, mut folders) = (Tables::default(), Folders::new());
        for path in &self.path {
            if !path.metadata().with_context(|| path.display().to_string())?.is_dir() {
                self.add_file(path, &mut folders, &mut tables);
                continue;
            }
            match inspect::list(path) {
                Ok(listing) => self.add_store(path, listing, &mut tables)?,
                Err(error) => self.add_loose_tables(path, error, &mut tables)?,
            }
        }
        if tables.tables.is_empty() && tables.errors.is_empty() {
            note(
                "there are no tables; recent writes stay in the log until a flush or `skipstone compact`",
            );
        }
        Ok(tables)
    }

    /// Damage is no reason to stop: without a manifest, each table can still be read alone.
    fn add_loose_tables(
        &self,
        folder: &Path,
        error: skipstone::Error,
        tables: &mut Tables,
    ) -> Result<()> {
        let mut paths = std::fs::read_dir(folder)?
            .map(|entry| Ok(entry?.path()))
            .collect::<Result<Vec<_>>>()?;
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "sst"));
        if paths.is_empty() {
            return Err(error.into());
        }
        if !matches!(error, skipstone::Error::NotFound(_)) {
            tables.report(&error.into());
        }
        paths.sort();
        paths.iter().for_each(|path| tables.add(self.unlisted(path), inspect::open_table(path)));
        Ok(())
    }

    /// A table that lies in its store is shown as that store shows it.
    fn add_file(&self, path: &Path, folders: &mut Folders, tables: &mut Tables) {
        let folder =
            path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
        let sources = folders.entry(folder.to_owned()).or_insert_with(|| self.sources_in(folder));
        let mut source = self.unlisted(path);
        if let Some(listed) = path.file_name().and_then(|name| sources.get(name)) {
            source = Source { name: source.name, ..listed.clone() };
        }
        tables.add(source, inspect::open_table(path));
    }

    /// Empty if the folder is no store, or a damaged one.
    fn sources_in(&self, folder: &Path) -> HashMap<OsString, Source> {
        let mut sources = HashMap::new();
        for keyspace in inspect::list(folder).map(|listing| listing.keyspaces).unwrap_or_default() {
            for listed in &keyspace.tables {
                let name = listed.path.file_name().unwrap_or_default();
                sources.insert(name.to_owned(), self.listed(folder, &keyspace, listed));
            }
        }
        sources
    }

    fn add_store(&self, path: &Path, mut listing: Listing, tables: &mut Tables) -> Result<()> {
        if let Some(name) = &self.keyspace {
            listing.keyspaces.retain(|keyspace| keyspace.name == *name);
            if listing.keyspaces.is_empty() {
                bail!("{} has no keyspace {}", path.display(), quoted(name.as_bytes()));
            }
        }
        for mut keyspace in listing.keyspaces {
            for listed in std::mem::take(&mut keyspace.tables) {
                tables.add(self.listed(path, &keyspace, &listed), listed.table);
            }
            let format = self.format(&keyspace.config.metadata);
            let deletes = keyspace.range_deletes.into_iter();
            tables.range_deletes.extend(deletes.map(|listing| RangeTombstone {
                keyspace: keyspace.name.clone(),
                format,
                listing,
            }));
        }
        Ok(())
    }

    pub fn unlisted(&self, path: &Path) -> Source {
        Source {
            name: harmless(path.as_os_str().as_encoded_bytes()),
            place: None,
            format: self.format(&[]),
            base_seq: 0,
        }
    }

    /// A table is named by the path that the user gave for its store.
    fn listed(
        &self,
        store: &Path,
        keyspace: &inspect::KeyspaceListing,
        listed: &inspect::TableListing,
    ) -> Source {
        Source {
            place: Some(Place {
                keyspace: keyspace.name.clone(),
                partition: listed.partition,
                level: listed.level,
            }),
            format: self.format(&keyspace.config.metadata),
            base_seq: listed.base_seq,
            ..self.unlisted(&store.join(listed.path.file_name().unwrap_or_default()))
        }
    }

    pub fn format(&self, metadata: &[u8]) -> KeyFormat {
        let hex = EncodingArgs { keys: Some(Encoding::Hex), values: Some(Encoding::Hex) };
        if self.hex { hex } else { self.encodings }.for_output(KeyFormat::from_metadata(metadata))
    }
}

impl Tables {
    fn add(&mut self, source: Source, table: skipstone::Result<Table>) {
        match table {
            Ok(table) => self.tables.push((source, Arc::new(table))),
            Err(error) => self.report(&error.into()),
        }
    }

    /// Tells of damage, and goes on.
    pub fn report(&mut self, error: &Error) {
        let text = describe(error);
        if self.errors.last() != Some(&text) {
            note(format_args!("error: {text}"));
            self.errors.push(text);
        }
    }

    /// Runs `command` on each table. Only a failure to print stops it.
    pub fn each<T>(
        &mut self,
        mut command: impl FnMut(&Source, &Arc<Table>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut results = Vec::new();
        for (source, table) in std::mem::take(&mut self.tables) {
            match command(&source, &table) {
                Ok(result) => results.push(result),
                Err(error) if error.is::<std::io::Error>() => return Err(error),
                Err(error) => self.report(&error),
            }
        }
        Ok(results)
    }

    /// Leaves out the keyspaces in which an argument makes no sense, such as a word where keys are
    /// hex. If that would leave nothing, the argument is wrong.
    pub fn keep_where_valid(&mut self, check: impl Fn(KeyFormat) -> Result<()>) -> Result<()> {
        let refusal = self.tables.iter().find_map(|(source, _)| check(source.format).err());
        self.tables.retain(|(source, _)| check(source.format).is_ok());
        match refusal {
            Some(error) if self.tables.is_empty() => return Err(error),
            Some(error) => note(describe(&error.context("some keyspaces were left out"))),
            None => {}
        }
        Ok(())
    }

    pub fn total_bytes(&self) -> u64 {
        self.tables.iter().map(|(_, table)| table.file_bytes()).sum()
    }

    pub fn finish_json(&self, reports: Vec<Value>, out: &mut Output) -> Result<Status> {
        let deletes: Vec<_> = self.range_deletes.iter().map(RangeTombstone::json).collect();
        out.json(&json!({"tables": reports, "range_deletes": deletes, "errors": self.errors}))?;
        Ok(self.status())
    }

    pub fn status(&self) -> Status {
        self.status_having_found(true)
    }

    pub fn status_having_found(&self, anything: bool) -> Status {
        if self.errors.is_empty() { Status::found(anything) } else { Status::Damaged }
    }
}

impl Source {
    pub fn in_format(&self, format: KeyFormat) -> Self {
        Self { format, ..self.clone() }
    }

    /// Its keyspace, partition and level, if they are known.
    pub fn place(&self) -> String {
        self.place.as_ref().map_or_else(String::new, |Place { keyspace, partition, level }| {
            format!("{}, partition {partition}, level {level}", harmless(keyspace.as_bytes()))
        })
    }

    /// An object that names the table, followed by the members of `details`.
    pub fn json(&self, details: Value) -> Value {
        let place = self.place.as_ref();
        let mut object = json!({
            "table": self.name,
            "keyspace": place.map(|place| &place.keyspace),
            "partition": place.map(|place| place.partition),
            "level": place.map(|place| place.level),
        });
        if let (Value::Object(object), Value::Object(details)) = (&mut object, details) {
            object.extend(details);
        }
        object
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.place {
            Some(_) => write!(f, "{} ({})", self.name, self.place()),
            None => f.write_str(&self.name),
        }
    }
}

impl RangeTombstone {
    pub fn covers(&self, key: &[u8]) -> bool {
        *self.listing.low <= *key && self.listing.high.as_deref().is_none_or(|high| key < high)
    }

    pub fn overlaps(&self, bounds: &Bounds) -> bool {
        let first = (&bounds.low).max(&self.listing.low);
        self.covers(first) && bounds.high.as_ref().is_none_or(|high| first < high)
    }

    pub fn json(&self) -> Value {
        let (keys, RangeDeleteListing { low, high, seq, .. }) = (self.format.keys, &self.listing);
        let to = high.as_ref().map(|high| keys.json(high));
        json!({"keyspace": self.keyspace, "sequence": seq, "kind": "range_delete", "from": keys.json(low), "to": to})
    }
}

impl fmt::Display for RangeTombstone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (keys, RangeDeleteListing { low, high, seq, .. }) = (self.format.keys, &self.listing);
        let end =
            high.as_ref().map_or("on".to_owned(), |high| format!("up to '{}'", keys.show(high)));
        let keyspace = harmless(self.keyspace.as_bytes());
        write!(
            f,
            "in {keyspace}, range delete #{seq} hides older versions from '{}' {end}",
            keys.show(low)
        )
    }
}
