//! Turns a path into a stream of text. The first bytes say how it is packed, and never its name, so
//! a file and standard input read alike.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Result, bail};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::progress::Progress;

pub(super) type Stream = Box<dyn Read + Send>;

/// What we don't unpack: the offset of its mark, the mark, its name, and a program that does.
const ARCHIVES: [(usize, &[u8], &str, &str); 7] = [
    (0, b"PK\x03\x04", "a zip archive (or a workbook, to be saved as CSV)", "unzip -p"),
    (0, b"\xfd7zXZ\0", "compressed with xz", "xz -dc"),
    (4, b"1AY&SY", "compressed with bzip2", "bzip2 -dc"),
    (0, b"\x04\x22\x4d\x18", "compressed with LZ4", "lz4 -dc"),
    (0, b"7z\xbc\xaf\x27\x1c", "a 7z archive", "7z x -so"),
    (0, b"Rar!\x1a\x07", "a RAR archive", "unrar p -inul"),
    (256, b"\0ustar", "a tar archive", "tar -xOf"),
];

/// `-` stands for standard input.
pub(super) fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// What messages call this input.
pub(super) fn name(path: &Path) -> String {
    if is_stdin(path) { "standard input".to_owned() } else { path.display().to_string() }
}

/// The input's size on disk, or `None` for a stream. Fails if there is nothing to read there.
pub(super) fn size_bytes(path: &Path) -> Result<Option<u64>> {
    match (!is_stdin(path)).then(|| path.metadata()).transpose()? {
        Some(found) if found.is_dir() => bail!("this is a folder, not a key file"),
        found => Ok(found.filter(|found| found.is_file()).map(|found| found.len())),
    }
}

/// Opens the input. With no byte order mark and no `encoding`, its bytes pass through unchanged.
/// The flag says that they do not, and so that U+FFFD stands for any that could not be decoded.
pub(super) fn open(
    path: &Path,
    encoding: Option<&'static Encoding>,
    progress: &Progress,
) -> Result<(Stream, bool)> {
    let raw: Stream =
        if is_stdin(path) { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let (start, raw) = peek(Box::new(progress.count_reads(raw)))?;
    let (start, plain) = match start[..] {
        [0x1f, 0x8b, ..] => peek(Box::new(flate2::read::MultiGzDecoder::new(raw)))?,
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            peek(Box::new(zstd::Decoder::new(raw)?))?
        }
        _ => (start, raw),
    };
    for (offset, mark, kind, program) in ARCHIVES {
        if start.get(offset..).is_some_and(|rest| rest.starts_with(mark)) {
            bail!("this is {kind}; pipe its text in, as in: {program} FILE | skipstone ...");
        }
    }
    let encoding = Encoding::for_bom(&start)
        .map_or(encoding, |(marked, _)| Some(marked).filter(|_| marked != encoding_rs::UTF_8));
    if encoding.is_none() {
        return Ok((plain, false));
    }
    Ok((Box::new(DecodeReaderBytesBuilder::new().encoding(encoding).build(plain)), true))
}

/// The start of a stream, and all of it. It waits for one line at most, as more may be slow to come.
fn peek(stream: Stream) -> io::Result<(Vec<u8>, Stream)> {
    let (mut stream, mut start) = (BufReader::new(stream), Vec::new());
    stream.by_ref().take(512).read_until(b'\n', &mut start)?;
    Ok((start.clone(), Box::new(io::Cursor::new(start).chain(stream))))
}
