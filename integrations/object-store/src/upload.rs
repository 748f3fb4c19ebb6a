//! Writing a table's object. The bytes stream to the server in parts, and never touch the local disk.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use bytes::Bytes;
use object_store::buffered::BufWriter;
use parking_lot::Mutex;
use skipstone::fs::Source;
use skipstone_sstable::Table;
use tokio::io::AsyncWriteExt;

use crate::client::Client;
use crate::contents::TableObject;
use crate::table::TableSource;

const PART_BYTES: usize = 8 << 20;
const PARTS_IN_FLIGHT: usize = 4;
/// One request for so much of a new table's end mostly serves all the reads that open it.
const TAIL_BYTES: u64 = 1 << 20;

pub struct Upload {
    client: Arc<Client>,
    name: Arc<str>,
    size: u64,
    /// `None` once it has ended or failed.
    writer: Option<BufWriter>,
}

impl Upload {
    pub fn start(client: &Arc<Client>, name: &str) -> io::Result<Self> {
        let path = client.path_of(name);
        let writer = client.run(|store| async move {
            Ok(BufWriter::with_capacity(store, path, PART_BYTES)
                .with_max_concurrency(PARTS_IN_FLIGHT))
        })?;
        Ok(Self { client: client.clone(), name: name.into(), size: 0, writer: Some(writer) })
    }

    pub fn write_at(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut writer = self.writer.take_if(|_| offset == self.size).ok_or_else(not_in_order)?;
        self.size += bytes.len() as u64;
        let bytes = Bytes::copy_from_slice(bytes);
        self.writer = Some(self.client.run(|_| async move {
            if let Err(error) = writer.put(bytes).await {
                let _ = writer.abort().await;
                return Err(error.into());
            }
            Ok(writer)
        })?);
        Ok(())
    }

    /// Completes the object, and opens it once to learn which bytes that takes.
    pub fn finish(&mut self) -> io::Result<Arc<TableObject>> {
        let mut writer = self.writer.take().ok_or_else(not_in_order)?;
        self.client.run(|_| async move { Ok(writer.shutdown().await?) })?;
        let object = TableObject { name: self.name.clone(), size: self.size, excerpts: Vec::new() };
        let source = TableSource::new(&self.client, object.clone().into());
        source.will_need(self.size.saturating_sub(TAIL_BYTES)..self.size);
        let recorder = Arc::new(Recorder { source, reads: Mutex::default() });
        // Damage is left for the store to name, when it verifies the table.
        if let Err(error) = Table::open(&*self.name, recorder.clone())
            && let skipstone_sstable::Error::Io { source, .. } = *error
        {
            return Err(source);
        }
        Ok(Arc::new(TableObject { excerpts: std::mem::take(&mut recorder.reads.lock()), ..object }))
    }
}

impl Drop for Upload {
    /// A server keeps the parts of an upload that was neither completed nor aborted.
    fn drop(&mut self) {
        if let Some(mut writer) = self.writer.take() {
            let _ = self.client.run(|_| async move { Ok(writer.abort().await?) });
        }
    }
}

fn not_in_order() -> io::Error {
    io::Error::new(ErrorKind::Unsupported, "an object is written once, from its start to its end")
}

struct Recorder {
    source: TableSource,
    reads: Mutex<Vec<(u64, Vec<u8>)>>,
}

impl Source for Recorder {
    fn size(&self) -> u64 {
        self.source.size()
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.source.read_at(buffer, offset)?;
        self.reads.lock().push((offset, buffer.to_vec()));
        Ok(())
    }
}
