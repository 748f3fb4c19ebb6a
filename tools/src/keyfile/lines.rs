//! Cuts a stream into lines that borrow from one buffer. A thread does the reading, so that
//! unpacking overlaps the rest of the work, and so that a pause in the input can be seen.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use memchr::memchr;

use super::source::Stream;
use crate::escape::quoted;

/// A longer line is refused, without being read whole.
const MAX_LINE_BYTES: usize = 16 << 20;
const CHUNK_BYTES: usize = 256 << 10;
/// How much of a file decides its layout.
const HEAD_BYTES: usize = 256 << 10;
const LIVE_WAIT: Duration = Duration::from_millis(20);

/// Files joined with `cat` have one of these at the start of each part.
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
pub(super) const MIXED_LINE_ENDS: &str =
    "the file mixes CR and LF line ends, so this line may be two; save it with one kind";

/// How an attempt to move on ended.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Step {
    Moved,
    /// It would have had to wait for input.
    Paused,
    Ended,
}

#[derive(Default)]
pub(super) struct Lines {
    /// `None` once an empty chunk has ended the input.
    chunks: Option<Receiver<io::Result<Vec<u8>>>>,
    /// A copy of the input's first bytes.
    head: Vec<u8>,
    buffer: Vec<u8>,
    /// The current line, without its terminator, and where the next starts.
    current: Range<usize>,
    next: usize,
    /// The number of the last line read, from 1.
    pub number: u64,
    terminator: u8,
    is_transcoded: bool,
}

impl Lines {
    pub fn new((mut input, is_transcoded): (Stream, bool)) -> Result<Self> {
        let ((sender, chunks), mut chunk) = (sync_channel(4), vec![0; CHUNK_BYTES]);
        std::thread::Builder::new().spawn(move || {
            loop {
                let read = input.read(&mut chunk);
                let is_last = match &read {
                    Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                    read => !matches!(read, Ok(1..)),
                };
                if sender.send(read.map(|length| chunk[..length].to_vec())).is_err() || is_last {
                    return;
                }
            }
        })?;
        Ok(Self { chunks: Some(chunks), is_transcoded, ..Self::default() })
    }

    /// Reads until the head is whole, or for a moment if the input is live. Call it first.
    pub fn read_head(&mut self, is_live: bool) -> Result<()> {
        let start = Instant::now();
        let left = || is_live.then(|| LIVE_WAIT.saturating_sub(start.elapsed()));
        while !self.head_is_whole() && self.fill(left())? {}
        // Excel for Mac ends lines with a carriage return alone, and breaks a cell with a line feed.
        let body = self.head.strip_suffix(b"\n").unwrap_or(&self.head);
        let has_only_returns = memchr(b'\n', body).is_none() && memchr(b'\r', tidy(body)).is_some();
        let are_most = lone_returns(&self.head) > memchr::memchr_iter(b'\n', &self.head).count();
        self.terminator = if has_only_returns || are_most { b'\r' } else { b'\n' };
        Ok(())
    }

    pub fn head_is_whole(&self) -> bool {
        self.chunks.is_none() || self.head.len() == HEAD_BYTES
    }

    /// The first lines of the file, or the start of a first line that is very long.
    pub fn head(&self) -> Vec<&[u8]> {
        let mut lines: Vec<_> =
            self.head.split(|&byte| byte == self.terminator).map(tidy).collect();
        let is_full = self.head.len() == HEAD_BYTES;
        if (is_full && lines.len() > 1) || (!is_full && self.chunks.is_some()) {
            lines.pop();
        }
        lines
    }

    /// Moves to the next line, waiting for each piece of it no longer than `wait`.
    #[inline]
    pub fn advance(&mut self, wait: Option<Duration>) -> Result<Step> {
        self.current = self.next..self.next;
        self.extend(wait)
    }

    /// Makes the next line part of the current one.
    #[inline]
    pub fn extend(&mut self, wait: Option<Duration>) -> Result<Step> {
        self.current.end = loop {
            match memchr(self.terminator, &self.buffer[self.next..]) {
                Some(length) => break self.next + length,
                None if self.fill(wait)? => {}
                None if self.chunks.is_some() => return Ok(Step::Paused),
                None if self.next == self.buffer.len() => return Ok(Step::Ended),
                None => break self.buffer.len(),
            }
        };
        self.check_length(self.current.len())?;
        self.next = self.buffer.len().min(self.current.end + 1);
        self.number += 1;
        Ok(Step::Moved)
    }

    /// The current line, without its line end.
    #[inline]
    pub fn line(&self) -> &[u8] {
        tidy(&self.buffer[self.current.clone()])
    }

    /// The decoder turns all malformed bytes into one character, so different keys would become one.
    pub fn refuse_lost_characters(&self, text: &[u8]) -> Result<()> {
        let is_lost = self.is_transcoded && text.windows(3).any(|it| it == "\u{fffd}".as_bytes());
        ensure!(!is_lost, "{} is not valid in the file's encoding; see --encoding", quoted(text));
        Ok(())
    }

    /// Drops what lies before the current line, and appends a chunk. False if none came in time.
    fn fill(&mut self, wait: Option<Duration>) -> Result<bool> {
        let (Some(chunks), start) = (&self.chunks, self.current.start) else { return Ok(false) };
        self.buffer.drain(..start);
        (self.current, self.next) = (0..self.current.end - start, self.next - start);
        self.check_length(self.buffer.len())?;
        let chunk = match chunks.recv_timeout(wait.unwrap_or(Duration::MAX)) {
            Err(RecvTimeoutError::Timeout) => return Ok(false),
            received => received??,
        };
        self.head.extend(&chunk[..chunk.len().min(HEAD_BYTES - self.head.len())]);
        self.buffer.extend(&chunk);
        self.chunks.take_if(|_| chunk.is_empty());
        Ok(true)
    }

    fn check_length(&self, length: usize) -> Result<()> {
        let (line, limit) = (self.number + 1, MAX_LINE_BYTES >> 20);
        ensure!(length <= MAX_LINE_BYTES, "line {line}: longer than the limit of {limit} MiB");
        Ok(())
    }
}

/// Counts the carriage returns that end a line by themselves. One before a separator is only
/// padding, which `paste` leaves when it joins CRLF files.
fn lone_returns(text: &[u8]) -> usize {
    let is_lone = |at: &usize| text.get(at + 1).is_none_or(|next| !b"\r\n\t,;".contains(next));
    memchr::memchr_iter(b'\r', text).filter(is_lone).count()
}

/// Refuses a row that has a line end outside quotes, since the next row hides behind it.
#[inline]
pub(super) fn refuse_hidden_row(row: &[u8]) -> Result<()> {
    let has_end = |text: &[u8]| text.contains(&b'\n') || lone_returns(text) > 0;
    let has_any = memchr::memchr2(b'\n', b'\r', row).is_some();
    ensure!(!(has_any && row.split(|&it| it == b'"').step_by(2).any(has_end)), MIXED_LINE_ENDS);
    Ok(())
}

#[inline]
fn tidy(mut line: &[u8]) -> &[u8] {
    // Where a carriage return ends lines, a CRLF leaves its second half here.
    line = line.strip_prefix(b"\n").unwrap_or(line);
    while let [rest @ .., b'\r' | b'\n'] = line {
        line = rest;
    }
    line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line)
}
