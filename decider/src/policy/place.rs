//! Reads typed values out of the YAML tree, with upstream's rules and messages that name the place.
//!
//! As upstream has it: `null` is the same as absent, a string never stands for a number or the
//! reverse, and an unknown key is fatal inside `args` and ignored elsewhere, here with a warning.

use std::{cell::RefCell, fmt};

use foldhash::HashMap;
use reseat_proto::v1::Diagnostic;
use serde::{
    Deserializer,
    de::{self, DeserializeOwned, DeserializeSeed, IntoDeserializer, MapAccess, SeqAccess, Unexpected, Visitor},
};

use super::{
    hints,
    yaml::{Child, Node},
};

const MAX_WARNINGS: usize = 100;

/// One value in a policy, and where it stands.
#[derive(Clone)]
pub(crate) struct Place<'a> {
    node: &'a Node,
    line: u32,
    path: String,
    /// Whether unknown keys are errors.
    strict: bool,
    warnings: &'a RefCell<Vec<Diagnostic>>,
    hint_for_key: KeyHint<'a>,
}

/// The likely fix for an unknown key, given the keys that may stand in its place.
type KeyHint<'a> = &'a dyn Fn(&str, &[&str]) -> String;

impl<'a> Place<'a> {
    pub(super) fn root(document: &'a Child, warnings: &'a RefCell<Vec<Diagnostic>>, hint_for_key: KeyHint<'a>) -> Self {
        Self { node: &document.node, line: document.line, path: String::new(), strict: false, warnings, hint_for_key }
    }

    /// The value under a dotted path. An absent one is null, on its parent's line.
    pub(crate) fn get(&self, path: &str) -> Self {
        path.split('.').fold(self.clone(), |place, key| place.under(key, place.node.get(key)))
    }

    /// An item of a list.
    pub(crate) fn item(&self, index: usize) -> Self {
        self.step(format!("{}[{index}]", self.path), self.node.children().get(index))
    }

    fn under(&self, key: &str, child: Option<&'a Child>) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        let place = self.step(format!("{}{dot}{key}", self.path), child);
        Self { strict: self.strict || matches!(key, "args" | "reseat"), ..place }
    }

    fn step(&self, path: String, child: Option<&'a Child>) -> Self {
        static NULL: Node = Node::Null;
        let (node, line) = child.map_or((&NULL, self.line), |child| (&child.node, child.line));
        Self { node, line, path, ..*self }
    }

    pub(crate) fn is_set(&self) -> bool {
        !matches!(self.node, Node::Null)
    }

    pub(crate) fn error(&self, message: impl fmt::Display) -> Diagnostic {
        Diagnostic { line: self.line, path: self.path.clone(), message: message.to_string() }
    }

    /// An error here unless `holds`.
    pub(crate) fn require(&self, holds: bool, message: impl fmt::Display) -> Result<(), Diagnostic> {
        if holds { Ok(()) } else { Err(self.error(message)) }
    }

    pub(crate) fn warn(&self, message: impl fmt::Display) {
        let mut warnings = self.warnings.borrow_mut();
        if warnings.len() < MAX_WARNINGS {
            warnings.push(self.error(message));
        }
    }

    pub(crate) fn read<T: DeserializeOwned>(&self) -> Result<T, Diagnostic> {
        self.located(T::deserialize(self)).map_err(|Fault(diagnostic)| diagnostic)
    }

    /// Gives this place to a fault that has none yet.
    fn located<T>(&self, result: Result<T, Fault>) -> Result<T, Fault> {
        result.map_err(|Fault(fault)| Fault(if fault.line == 0 { self.error(fault.message) } else { fault }))
    }

    fn mismatch(&self, expected: &str) -> Fault {
        let (found, fix) = match self.node {
            Node::Null => ("nothing".into(), ""),
            Node::Bool(value) => (format!("the boolean {value}"), "put it in quotes"),
            Node::Int(value) => (format!("the number {value}"), "put it in quotes"),
            Node::Float(value) => (format!("the number {value}"), "put it in quotes"),
            Node::Text(text) => (format!("the string {text:?}"), "write it without quotes or a unit"),
            Node::List(_) => ("a list".into(), ""),
            Node::Map(_) => ("a map".into(), ""),
        };
        let is_text = matches!(self.node, Node::Text(_));
        let fix = match expected {
            "a list" if is_text => ": write it as [item]".into(),
            "a list" => ": start each item with `- `".into(),
            "a map" => ": write `key: value` pairs".into(),
            _ if !fix.is_empty() && is_text != (expected == "a string") => format!(": {fix}"),
            _ => String::new(),
        };
        de::Error::custom(format_args!("expected {expected}, found {found}{fix}"))
    }

    /// The entries of a map, less those that a later one of the same key replaces.
    fn entries(&self) -> Result<Vec<(&'a str, Self)>, Fault> {
        let entries = match self.node {
            Node::Map(entries) => entries.as_slice(),
            Node::Null => &[],
            _ => return Err(self.mismatch("a map")),
        };
        let last: HashMap<&str, usize> =
            entries.iter().enumerate().map(|(at, entry)| (entry.key.as_str(), at)).collect();
        let mut kept = Vec::new();
        for (at, entry) in entries.iter().enumerate() {
            let (place, winner) = (self.under(&entry.key, Some(entry)), last[entry.key.as_str()]);
            if at == winner {
                kept.push((entry.key.as_str(), place));
            } else {
                place.warn(format_args!("ignored, because line {} sets it again: remove one", entries[winner].line));
            }
        }
        Ok(kept)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{}", .0.message)]
pub(crate) struct Fault(Diagnostic);

impl de::Error for Fault {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self(Diagnostic { message: message.to_string(), ..Diagnostic::default() })
    }

    fn unknown_variant(value: &str, known: &'static [&'static str]) -> Self {
        Self::custom(format_args!("unknown value {value:?}: {}", hints::choose(value, known)))
    }

    fn missing_field(key: &'static str) -> Self {
        Self::custom(format_args!("`{key}` is missing: add it"))
    }

    fn invalid_value(found: Unexpected<'_>, expected: &dyn de::Expected) -> Self {
        let expected = expected.to_string();
        let range =
            if expected.starts_with('u') || expected == "usize" { "0 or more, and not huge" } else { "smaller" };
        Self::custom(format_args!("{found} is out of range: it must be {range}"))
    }
}

macro_rules! whole_numbers {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
            match self.node {
                Node::Int(_) => self.deserialize_any(visitor),
                _ => Err(self.mismatch("a whole number")),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for &Place<'_> {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.node {
            Node::Null => visitor.visit_unit(),
            Node::Bool(value) => visitor.visit_bool(*value),
            Node::Int(value) if *value < 0 => visitor.visit_i64(*value as i64),
            Node::Int(value) => visitor.visit_u64(*value as u64),
            Node::Float(value) => visitor.visit_f64(*value),
            Node::Text(text) => visitor.visit_str(text),
            Node::List(_) => self.deserialize_seq(visitor),
            Node::Map(_) => self.deserialize_map(visitor),
        }
    }

    whole_numbers!(deserialize_i32 deserialize_i64 deserialize_u32 deserialize_u64);

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.node {
            Node::Int(_) | Node::Float(_) => self.deserialize_any(visitor),
            _ => Err(self.mismatch("a number")),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.node {
            Node::Bool(value) => visitor.visit_bool(*value),
            _ => Err(self.mismatch("true or false")),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.node {
            Node::Text(text) => visitor.visit_str(text),
            Node::Null => visitor.visit_str(""),
            _ => Err(self.mismatch("a string")),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_enum(<String as de::Deserialize>::deserialize(self)?.into_deserializer())
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        if self.is_set() { visitor.visit_some(self) } else { visitor.visit_none() }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.node {
            Node::List(items) => visitor.visit_seq(Items((0..items.len()).map(|index| self.item(index)))),
            _ => Err(self.mismatch("a list")),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_map(Entries { rest: self.entries()?.into_iter(), value: None })
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        known: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        let mut entries = self.entries()?;
        for (key, place) in entries.iter().filter(|(key, _)| !known.contains(key)) {
            if self.strict || hints::is_near_reseat(key) {
                return Err(Fault(
                    place.error(format_args!("unknown key `{key}`: {}", (self.hint_for_key)(key, known))),
                ));
            } else if self.warnings.borrow().len() < MAX_WARNINGS {
                place.warn(format_args!("unknown key `{key}` is ignored: {}", (self.hint_for_key)(key, known)));
            }
        }
        entries.retain(|(key, place)| known.contains(key) && place.is_set());
        visitor.visit_map(Entries { rest: entries.into_iter(), value: None })
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        i8 i16 u8 u16 f32 char str bytes byte_buf unit unit_struct tuple tuple_struct identifier
    }
}

struct Items<I>(I);

impl<'de, 'a, I: Iterator<Item = Place<'a>>> SeqAccess<'de> for Items<I> {
    type Error = Fault;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Fault> {
        self.0.next().map(|place| place.located(seed.deserialize(&place))).transpose()
    }
}

struct Entries<'a> {
    rest: std::vec::IntoIter<(&'a str, Place<'a>)>,
    value: Option<Place<'a>>,
}

impl<'de> MapAccess<'de> for Entries<'_> {
    type Error = Fault;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Fault> {
        let Some((key, place)) = self.rest.next() else { return Ok(None) };
        self.value = Some(place);
        seed.deserialize(key.into_deserializer()).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Fault> {
        let place = self.value.take().ok_or_else(|| <Fault as de::Error>::custom("a value without a key"))?;
        place.located(seed.deserialize(&place))
    }
}
