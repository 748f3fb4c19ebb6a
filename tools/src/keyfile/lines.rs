//! Cuts a stream into lines that borrow from one buffer.
//!
//! The buffer never grows much past [`MAX_LINE_BYTES`], so a file with no line ends is refused
//! without being read whole.

use std::io::Read;
use std::ops::Range;

use anyhow::{Result, bail};
use memchr::memchr;

/// The longest line that a key file may have.
pub const MAX_LINE_BYTES: usize = 16 << 20;

/// How much is read at a time, and so how much of a file decides its layout.
const CHUNK_BYTES: usize = 256 << 10;

/// Files joined with `cat` have one of these at the start of each part.
pub(super) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub(super) const MIXED_LINE_ENDS: &str =
    "the file mixes CR and LF line ends, so this line may be two; save it with one kind";

pub(super) struct Lines {
    input: Box<dyn Read>,
    buffer: Vec<u8>,
    /// The current line, without its terminator.
    current: Range<usize>,
    /// Where the next line starts.
    next: usize,
    lines_read: u64,
    terminator: u8,
    at_end: bool,
}

impl Lines {
    /// Reads the start of `input`, so that [`head`](Self::head) can show it.
    pub fn new(input: Box<dyn Read>) -> Result<Self> {
        let buffer = Vec::with_capacity(2 * CHUNK_BYTES);
        let mut lines = Self {
            input,
            buffer,
            current: 0..0,
            next: 0,
            lines_read: 0,
            terminator: b'\n',
            at_end: false,
        };
        lines.fill()?;
        while !lines.at_end && memchr::memchr2(b'\n', b'\r', &lines.buffer).is_none() {
            lines.fill()?;
        }
        // Excel for Mac ends lines with a carriage return alone, and breaks a cell with a line feed.
        let body = lines.buffer.strip_suffix(b"\n").unwrap_or(&lines.buffer);
        let has_only_returns = memchr(b'\n', body).is_none() && memchr(b'\r', tidy(body)).is_some();
        if has_only_returns
            || lone_returns(&lines.buffer) > memchr::memchr_iter(b'\n', &lines.buffer).count()
        {
            lines.terminator = b'\r';
        }
        Ok(lines)
    }

    /// The first whole lines of the file. Call it before [`advance`](Self::advance).
    pub fn head(&self) -> Vec<&[u8]> {
        let mut lines: Vec<_> =
            self.buffer.split(|&byte| byte == self.terminator).map(tidy).collect();
        if !self.at_end {
            lines.pop();
        }
        lines
    }

    /// Moves to the next line. False at the end of the input.
    pub fn advance(&mut self) -> Result<bool> {
        self.current = self.next..self.next;
        self.extend()
    }

    /// Makes the next line part of the current one. False at the end of the input.
    pub fn extend(&mut self) -> Result<bool> {
        let end = loop {
            match memchr(self.terminator, &self.buffer[self.next..]) {
                Some(length) => break self.next + length,
                None if !self.at_end => self.fill()?,
                None if self.next == self.buffer.len() => return Ok(false),
                None => break self.buffer.len(),
            }
        };
        self.current.end = end;
        self.check_length(self.current.len())?;
        self.next = self.buffer.len().min(end + 1);
        self.lines_read += 1;
        Ok(true)
    }

    /// The current line, without its line end.
    pub fn line(&self) -> &[u8] {
        tidy(&self.buffer[self.current.clone()])
    }

    /// The number of the last line read, from 1.
    pub fn number(&self) -> u64 {
        self.lines_read
    }

    /// Drops what lies before the current line, and reads another chunk.
    fn fill(&mut self) -> Result<()> {
        let start = self.current.start;
        self.buffer.drain(..start);
        self.current = 0..self.current.end - start;
        self.next -= start;
        self.check_length(self.buffer.len())?;
        let read = self.input.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut self.buffer)?;
        self.at_end = read < CHUNK_BYTES;
        Ok(())
    }

    fn check_length(&self, length: usize) -> Result<()> {
        if length > MAX_LINE_BYTES {
            bail!(
                "line {}: longer than the limit of {} MiB",
                self.lines_read + 1,
                MAX_LINE_BYTES >> 20
            );
        }
        Ok(())
    }
}

/// Counts the carriage returns that end a line by themselves. One before a separator is only
/// padding, which `paste` leaves when it joins CRLF files.
fn lone_returns(text: &[u8]) -> usize {
    let is_lone = |at: &usize| text.get(at + 1).is_none_or(|next| !b"\r\n\t,;".contains(next));
    memchr::memchr_iter(b'\r', text).filter(is_lone).count()
}

/// Refuses a table's row that has a line end outside quotes, since the next row hides behind it.
#[inline]
pub(super) fn refuse_hidden_row(row: &[u8]) -> Result<()> {
    let has_end = |text: &[u8]| text.contains(&b'\n') || lone_returns(text) > 0;
    if memchr::memchr2(b'\n', b'\r', row).is_some()
        && row.split(|&byte| byte == b'"').step_by(2).any(has_end)
    {
        bail!(MIXED_LINE_ENDS);
    }
    Ok(())
}

fn tidy(mut line: &[u8]) -> &[u8] {
    // Where a carriage return ends lines, a CRLF leaves its second half here.
    line = line.strip_prefix(b"\n").unwrap_or(line);
    while let [rest @ .., b'\r' | b'\n'] = line {
        line = rest;
    }
    line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_cross_chunk_boundaries_whole() {
        let expected: Vec<_> = (0..3000).map(|i| "x".repeat(i % 701)).collect();
        let mut lines = Lines::new(Box::new(std::io::Cursor::new(expected.join("\r\n")))).unwrap();
        for line in &expected {
            assert!(lines.advance().unwrap());
            assert_eq!(lines.line(), line.as_bytes());
        }
        assert!(!lines.advance().unwrap());
    }

    #[test]
    fn an_endless_line_is_refused() {
        let mut lines = Lines::new(Box::new(b"a\nb\n".chain(std::io::repeat(b'c')))).unwrap();
        assert!(lines.advance().unwrap() && lines.advance().unwrap());
        let error = lines.advance().unwrap_err();
        assert_eq!(error.to_string(), "line 3: longer than the limit of 16 MiB");
    }
}
