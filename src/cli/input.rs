//! Reads a file or standard input line by line, in bounded memory, however an editor saved it.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::model::{Code, Error, Result, limits};

/// Only a JSON object may be longer, so that a file of another kind is not held in memory.
const PLAIN_BYTES: usize = 64 << 20;
const BOM: &str = "\u{feff}";
const BUFFER_BYTES: usize = 64 << 10;

/// The lines of some input that are not blank.
pub(super) struct Lines {
    reader: BufReader<Box<dyn Read>>,
    buffer: Vec<u8>,
    number: u64,
}

pub(super) struct Line<'a> {
    /// As an editor counts: from 1, with the blank lines.
    pub number: u64,
    /// Without white space around it. Only the beginning of a line that is too long.
    pub bytes: &'a [u8],
    /// The limit that it is over, if any.
    over: Option<usize>,
}

impl Lines {
    pub fn new(source: impl Read + 'static) -> Self {
        // UTF-8 passes through untouched, so that a bad byte is refused later rather than replaced here.
        let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
        Self { reader: BufReader::with_capacity(BUFFER_BYTES, Box::new(decoded)), buffer: Vec::new(), number: 0 }
    }

    pub fn read(&mut self) -> io::Result<Option<Line<'_>>> {
        loop {
            self.buffer.clear();
            let mut over = self.read_up_to(PLAIN_BYTES)?;
            if self.buffer.is_empty() {
                return Ok(None);
            }
            if over.is_some()
                && self.buffer.strip_prefix(BOM.as_bytes()).unwrap_or(&self.buffer).trim_ascii_start().starts_with(b"{")
            {
                over = self.read_up_to(limits::IMPORT_BYTES)?;
            }
            self.number += 1;
            if over.is_some() {
                self.reader.skip_until(b'\n')?;
            }
            if over.is_some() || !self.buffer.trim_ascii().is_empty() {
                return Ok(Some(Line { number: self.number, bytes: self.buffer.trim_ascii(), over }));
            }
        }
    }

    /// Whether reading on would get something without waiting for the source.
    pub fn has_more_at_hand(&self) -> bool {
        !self.reader.buffer().is_empty()
    }

    /// Gives back the memory of a long line.
    pub fn release(&mut self) {
        self.buffer.clear();
        self.buffer.shrink_to(BUFFER_BYTES);
    }

    /// Reads on to the end of the line, or returns the limit if that comes first.
    fn read_up_to(&mut self, limit: usize) -> io::Result<Option<usize>> {
        self.reader.by_ref().take((limit + 1 - self.buffer.len()) as u64).read_until(b'\n', &mut self.buffer)?;
        Ok((self.buffer.len() > limit && !self.buffer.ends_with(b"\n")).then_some(limit))
    }
}

impl<'a> Line<'a> {
    pub fn text(&self) -> Result<&'a str> {
        if let Some(limit) = self.over {
            return Err(Error::new(Code::TooLarge, format!("it is longer than the limit of {} MiB", limit >> 20)));
        }
        let text = str::from_utf8(self.bytes).map_err(|error| {
            Error::invalid(format!("byte {} is not UTF-8; save the file as UTF-8", error.valid_up_to() + 1))
        })?;
        // Files that were joined with `cat` keep their byte order marks.
        Ok(text.trim_start_matches(BOM))
    }
}
