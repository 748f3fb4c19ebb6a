//! A table's object as a source of bytes. The store checks them, as it does those from a disk.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use skipstone::fs::Source;

use crate::client::Client;
use crate::contents::TableObject;
use crate::failure::Failure;
use crate::pieces::{Need, join};

pub struct TableSource {
    client: Arc<Client>,
    object: Arc<TableObject>,
    /// The excerpts serve only the opening, which gives no hints. Whoever verifies the table gives one
    /// first, and so reads the object's own bytes.
    has_had_a_hint: AtomicBool,
}

impl TableSource {
    pub fn new(client: &Arc<Client>, object: Arc<TableObject>) -> Self {
        Self { client: client.clone(), object, has_had_a_hint: false.into() }
    }

    fn explain(&self, failure: &Failure) -> io::Error {
        if failure.kind != ErrorKind::NotFound {
            return failure.clone().into();
        }
        let message = format!(
            "its object {} has been deleted; if a newer backup has replaced it, catch up or open it again",
            self.object.name
        );
        io::Error::new(ErrorKind::NotFound, message)
    }
}

impl Source for TableSource {
    fn size(&self) -> u64 {
        self.object.size
    }

    fn read_at(&self, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
        let is_wanted =
            |(at, bytes): &&(u64, Vec<u8>)| (*at, bytes.len()) == (offset, buffer.len());
        if !self.has_had_a_hint.load(Relaxed)
            && let Some((_, bytes)) = self.object.excerpts.iter().find(is_wanted)
        {
            buffer.copy_from_slice(bytes);
            return Ok(());
        }
        let range = offset..offset + buffer.len() as u64;
        for piece in self.client.cover(&self.object.name, range, Need::Read)? {
            let bytes = piece.bytes.wait().as_ref().map_err(|failure| self.explain(failure))?;
            io::Write::write(&mut buffer, &bytes[(offset - piece.range.start) as usize..])?;
            offset = piece.range.end;
        }
        Ok(())
    }

    fn will_need(&self, range: Range<u64>) {
        self.has_had_a_hint.store(true, Relaxed);
        let range = range.start..range.end.min(self.object.size);
        // If there is no connection, the read that follows will say so.
        let _ = self.client.cover(&self.object.name, range, Need::Hint);
    }

    fn will_need_all(&self, ranges: &[Range<u64>]) {
        join(ranges).into_iter().for_each(|range| self.will_need(range));
    }

    fn read_ahead_bytes(&self) -> u64 {
        self.client.connection().map_or(0, |connection| connection.pieces().read_ahead_bytes())
    }

    /// The bytes may have been changed on their way, so the next read asks the server again.
    fn note_damage(&self, _offset: u64, _what: &str) {
        if let Ok(connection) = self.client.connection() {
            connection.pieces().forget(&self.object.name);
        }
    }
}
