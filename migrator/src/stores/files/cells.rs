//! From text to rows of cells, which keep their columns.

use std::io::Read;

use super::Cause;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Separator {
    Byte(u8),
    /// Any run of them, as Kafka's tools print tables. No cell can be empty.
    Spaces,
}

pub(super) const CSV: [Separator; 4] =
    [Separator::Byte(b','), Separator::Byte(b';'), Separator::Byte(b'\t'), Separator::Byte(b'|')];

/// Follows the text. A quote that is never closed swallows it, along with the rows in between.
const END: &str = "\0";

#[derive(Clone, Debug)]
pub(super) struct Line {
    pub number: usize,
    pub cells: Vec<String>,
}

impl Line {
    /// Empty if the row ends before it.
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }

    /// The columns that hold something.
    pub fn filled(&self) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.cells.len()).filter(|column| !self.cells[*column].is_empty())
    }

    pub fn text(&self) -> String {
        self.cells.join(" ").trim().into()
    }

    pub fn wrong(&self, problem: impl ToString) -> Cause {
        Cause::Line { line: self.number, problem: problem.to_string() }
    }
}

/// Rows with nothing in them are left out.
pub(super) fn lines(text: &str, separator: Separator) -> impl Iterator<Item = Result<Line, Cause>> {
    let all: Box<dyn Iterator<Item = Result<Line, Cause>>> = match separator {
        Separator::Spaces => Box::new((1..).zip(text.lines()).map(|(number, line)| {
            Ok(Line { number, cells: line.split_whitespace().map(Into::into).collect() })
        })),
        Separator::Byte(byte) => Box::new(delimited(text, byte)),
    };
    all.filter(|line| !line.as_ref().is_ok_and(|line| line.cells == [END] || line.filled().next().is_none()))
}

fn delimited(text: &str, delimiter: u8) -> impl Iterator<Item = Result<Line, Cause>> {
    let bytes = text.as_bytes().chain(&b"\n"[..]).chain(END.as_bytes());
    let reader =
        csv::ReaderBuilder::new().has_headers(false).flexible(true).delimiter(delimiter).from_reader(bytes);
    reader.into_records().map(move |record| {
        let record = record.map_err(std::io::Error::from)?;
        // The position is before any empty lines that the reader passed over.
        let (line, byte) = record.position().map_or((1, 0), |at| (at.line() as usize, at.byte() as usize));
        let number = line + text.as_bytes().iter().skip(byte).take_while(|byte| **byte == b'\n').count();
        let line = Line { number, cells: record.iter().map(cell).collect() };
        match record.iter().next_back() {
            Some(last) if last != END && last.ends_with(END) => Err(line.wrong("a quote is never closed")),
            _ => Ok(line),
        }
    })
}

/// A quote that follows a space is not one to the reader.
fn cell(field: &str) -> String {
    let quoted = field.trim().strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    quoted.filter(|_| field.starts_with(' ')).unwrap_or(field).trim().into()
}
