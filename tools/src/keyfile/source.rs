//! Turns a path into a stream of text: opens it, decompresses it by extension, and decodes it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Result, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::progress::Progress;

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
    if is_stdin(path) {
        return Ok(None);
    }
    let metadata = path.metadata()?;
    if metadata.is_dir() {
        bail!("this is a folder, not a key file");
    }
    Ok(metadata.is_file().then_some(metadata.len()))
}

/// Whether the name says that the file is a table, compressed or not.
pub(super) fn is_named_as_table(path: &Path) -> bool {
    let name = path.to_string_lossy().to_lowercase();
    let name = name.trim_end_matches(".gz").trim_end_matches(".zst");
    name.ends_with(".csv") || name.ends_with(".tsv")
}

/// Opens the input. With no byte order mark and no `encoding`, its bytes pass through unchanged.
///
/// The flag says that they do not, and so that U+FFFD stands for any that could not be decoded.
pub(super) fn open(
    path: &Path,
    encoding: Option<&'static encoding_rs::Encoding>,
    progress: &Progress,
) -> Result<(Box<dyn Read>, bool)> {
    let raw: Box<dyn Read> =
        if is_stdin(path) { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let raw = progress.count_reads(raw);
    let extension = path.extension().map(|extension| extension.to_ascii_lowercase());
    let mut plain: Box<dyn Read> = match extension.as_ref().and_then(|extension| extension.to_str())
    {
        Some("gz") => Box::new(flate2::read::MultiGzDecoder::new(raw)),
        Some("zst") => Box::new(zstd::Decoder::new(raw)?),
        _ => Box::new(raw),
    };
    // Two bytes hold a UTF-16 mark, and not the UTF-8 one, which changes nothing.
    let mut start = Vec::new();
    plain.by_ref().take(2).read_to_end(&mut start)?;
    let is_transcoded = encoding.is_some() || encoding_rs::Encoding::for_bom(&start).is_some();
    let mut decoder = DecodeReaderBytesBuilder::new();
    decoder.encoding(encoding).bom_override(true).utf8_passthru(true).strip_bom(true);
    Ok((Box::new(decoder.build(io::Cursor::new(start).chain(plain))), is_transcoded))
}
