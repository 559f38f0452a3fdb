//! Bounds what a YAML dump's aliases expand to. A few kilobytes could otherwise stand for gigabytes.

use std::{
    cell::Cell,
    fmt,
    io::{Cursor, Read},
};

use serde::{
    Deserialize, Deserializer,
    de::{Error, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value};
use serde_saphyr::budget::BudgetBreach;

/// What one value takes in memory, apart from its text.
const VALUE_BYTES: usize = 32;
/// etcd stores at most 1.5 MiB an object. A saved snapshot is larger, and has no aliases.
const MAX_EXPANSION: usize = 64 << 20;
/// Each byte of the file allows this many more, up to that limit. Text without aliases needs fewer.
const BYTES_A_BYTE: usize = 64;

/// How much of a file is read ahead to learn its length.
const READ_AHEAD: usize = 16 << 20;
/// The most text that one document of a longer file may hold.
const MAX_TEXT: usize = u32::MAX as usize;
const TOO_MUCH: &str = "its aliases expand to over 64 MiB, and to over 64 times its size";

thread_local! {
    /// How many more bytes values may take. The YAML reader passes no state to what it deserializes.
    static ALLOWANCE: Cell<usize> = const { Cell::new(MAX_EXPANSION) };
}

/// A file, whose bytes add to the allowance as they are read.
struct Counted<R>(R);

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let read = self.0.read(buffer)?;
        ALLOWANCE.set(MAX_EXPANSION.min(ALLOWANCE.get() + read * BYTES_A_BYTE));
        Ok(read)
    }
}

/// The file, and how much text the YAML reader may take from one document. The reader needs a limit of its own,
/// since it expands a key or a `<<` whole before it passes any of that on.
pub(super) fn bound(mut file: impl Read) -> std::io::Result<(impl Read, usize)> {
    let mut start = Vec::new();
    let length = file.by_ref().take(READ_AHEAD as u64).read_to_end(&mut start)?;
    let max_text = if length < READ_AHEAD { MAX_EXPANSION + length * BYTES_A_BYTE } else { MAX_TEXT };
    Ok((Counted(Cursor::new(start).chain(file)), max_text))
}

pub(super) fn describe(error: serde_saphyr::Error) -> String {
    let cause = if let serde_saphyr::Error::AliasError { error, .. } = &error { error } else { &error };
    match cause {
        serde_saphyr::Error::Budget { breach: BudgetBreach::ScalarBytes { .. }, location } => {
            format!("line {}: {TOO_MUCH}, or it holds over 4 GiB of text", location.line())
        }
        _ => error.to_string(),
    }
}

fn spend<E: Error>(text_bytes: usize) -> Result<(), E> {
    let left = ALLOWANCE.get().checked_sub(VALUE_BYTES + text_bytes);
    ALLOWANCE.set(left.ok_or_else(|| E::custom(TOO_MUCH))?);
    Ok(())
}

/// Any value, charged to the allowance.
pub(super) struct Bounded(pub(super) Value);

impl<'de> Deserialize<'de> for Bounded {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        spend(0)?;
        input.deserialize_any(Self(Value::Null)).map(Self)
    }
}

impl<'de> Visitor<'de> for Bounded {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a YAML value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Value, E> {
        spend(text.len()).map(|()| text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut list = Vec::new();
        while let Some(Self(item)) = items.next_element()? {
            list.push(item);
        }
        Ok(list.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some((key, Self(value))) = entries.next_entry::<String, _>()? {
            spend(key.len())?;
            map.insert(key, value);
        }
        Ok(map.into())
    }
}
