//! Takes the items out of a JSON list as its bytes arrive, so that a list of any size is read
//! in the memory of its largest item.

use serde_json::{Map, Value};

use super::{first, without_position};

/// Parsing waits for this much input, so that little is lost to an item that is cut short.
const BATCH: usize = 256 << 10;
/// etcd stores at most 1.5 MiB an object; a saved snapshot is the largest single value.
const MAX_VALUE: usize = 256 << 20;

/// A malformed list.
#[derive(Debug, thiserror::Error)]
#[error("{problem}")]
pub struct ListError {
    pub(super) problem: String,
    /// Counted from 1; 0 unless lines are counted.
    pub(super) line: usize,
}

impl ListError {
    pub(super) fn new(problem: String) -> Self {
        Self { problem, line: 0 }
    }
}

/// What the reader expects next.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
enum Next {
    #[default]
    Document,
    FirstKey,
    Key,
    AfterField,
    FirstItem,
    Item,
    AfterItem,
}

/// Receives what a [`ListReader`] finds.
pub(super) trait Sink {
    /// Consumes the item at the start of `json`, and returns its length.
    fn item(&mut self, json: &[u8], fields: &Map<String, Value>, line: usize) -> serde_json::Result<usize>;

    /// A top-level object has ended. `fields` are all of its own but `items`.
    fn document(&mut self, _fields: &mut Map<String, Value>, _is_list: bool, _line: usize) {}
}

impl<F: FnMut(&[u8]) -> serde_json::Result<usize>> Sink for F {
    fn item(&mut self, json: &[u8], _: &Map<String, Value>, _: usize) -> serde_json::Result<usize> {
        self(json)
    }
}

/// Reads JSON objects, handing over the elements of their `items` one at a time.
#[derive(Debug, Default)]
pub struct ListReader {
    buffer: Vec<u8>,
    /// How full the buffer must be for another try.
    wanted: usize,
    next: Next,
    fields: Map<String, Value>,
    is_list: bool,
    /// The line that the buffer starts on. Lines are not counted while it is 0.
    line: usize,
    document_line: usize,
}

impl ListReader {
    pub(super) fn counting_lines() -> Self {
        Self { line: 1, ..Self::default() }
    }

    /// Adds bytes. `item` gets the input from the start of each item on, and returns its length,
    /// or serde_json's error if the input ends first.
    pub fn feed(
        &mut self,
        bytes: &[u8],
        mut item: impl FnMut(&[u8]) -> serde_json::Result<usize>,
    ) -> Result<(), ListError> {
        self.push(bytes, &mut item)
    }

    /// Reads what is left, and returns the list's `metadata`.
    pub fn finish(mut self, mut item: impl FnMut(&[u8]) -> serde_json::Result<usize>) -> Result<Value, ListError> {
        self.end(&mut item)?;
        if !self.is_list {
            return Err(self.error("the answer is not a list"));
        }
        Ok(self.fields.remove("metadata").unwrap_or_default())
    }

    pub(super) fn push(&mut self, bytes: &[u8], sink: &mut impl Sink) -> Result<(), ListError> {
        self.buffer.extend_from_slice(bytes);
        if self.buffer.len() >= self.wanted.max(BATCH) {
            self.drain(sink)?;
            if self.buffer.len() > MAX_VALUE {
                return Err(self.error("one value is larger than 256 MiB"));
            }
            self.wanted = self.buffer.len() * 2;
        }
        Ok(())
    }

    pub(super) fn end(&mut self, sink: &mut impl Sink) -> Result<(), ListError> {
        self.drain(sink)?;
        if self.next != Next::Document {
            self.advance_lines(&self.buffer.clone());
            return Err(self.error("the JSON ends before it is complete: was it cut short?"));
        }
        Ok(())
    }

    fn drain(&mut self, sink: &mut impl Sink) -> Result<(), ListError> {
        let mut buffer = std::mem::take(&mut self.buffer);
        let mut rest = buffer.as_slice();
        loop {
            let trimmed = rest.trim_ascii_start();
            self.advance_lines(&rest[..rest.len() - trimmed.len()]);
            rest = trimmed;
            match self.step(rest, sink) {
                Ok(Some(used)) => {
                    self.advance_lines(&rest[..used]);
                    rest = &rest[used..];
                }
                Ok(None) => break,
                Err(error) if error.is_eof() => break,
                Err(error) => {
                    self.line += if self.line > 0 { error.line().saturating_sub(1) } else { 0 };
                    return Err(self.error(&format!("not valid JSON: {}", without_position(&error))));
                }
            }
        }
        buffer.drain(..buffer.len() - rest.len());
        self.buffer = buffer;
        Ok(())
    }

    /// Consumes one token, field or item and returns its length, or `None` if `json` ends first.
    fn step(&mut self, json: &[u8], sink: &mut impl Sink) -> serde_json::Result<Option<usize>> {
        let Some(&byte) = json.first() else { return Ok(None) };
        let (next, used) = match (self.next, byte) {
            (Next::Document, b'{') => {
                (self.fields, self.is_list, self.document_line) = (Map::new(), false, self.line);
                (Next::FirstKey, 1)
            }
            (Next::FirstKey | Next::AfterField, b'}') => {
                sink.document(&mut self.fields, self.is_list, self.document_line);
                (Next::Document, 1)
            }
            (Next::AfterField, b',') => (Next::Key, 1),
            (Next::FirstKey | Next::Key, b'"') => {
                let (key, used) = first::<String>(json)?;
                let value = match json[used..].trim_ascii_start() {
                    [b':', value @ ..] => value.trim_ascii_start(),
                    [] => return Ok(None),
                    _ => return Err(serde::de::Error::custom("expected `:`")),
                };
                let start = json.len() - value.len();
                self.is_list |= key == "items";
                if key == "items" && value.starts_with(b"[") {
                    (Next::FirstItem, start + 1)
                } else {
                    let (field, used) = first(value)?;
                    // A number at the very end may have more digits to come.
                    if used == value.len() {
                        return Ok(None);
                    }
                    self.fields.insert(key, field);
                    (Next::AfterField, start + used)
                }
            }
            (Next::FirstItem | Next::AfterItem, b']') => (Next::AfterField, 1),
            (Next::AfterItem, b',') => (Next::Item, 1),
            (Next::FirstItem | Next::Item, b'{') => (Next::AfterItem, sink.item(json, &self.fields, self.line)?),
            (next, _) => {
                return Err(serde::de::Error::custom(match next {
                    Next::Document | Next::FirstItem | Next::Item => "expected an object",
                    Next::FirstKey | Next::Key => "expected a key in double quotes",
                    Next::AfterField => "expected `,` or `}`",
                    Next::AfterItem => "expected `,` or `]`",
                }));
            }
        };
        self.next = next;
        Ok(Some(used))
    }

    fn advance_lines(&mut self, consumed: &[u8]) {
        if self.line > 0 {
            self.line += consumed.iter().filter(|&&byte| byte == b'\n').count();
        }
    }

    fn error(&self, problem: &str) -> ListError {
        ListError { problem: problem.into(), line: self.line }
    }
}
