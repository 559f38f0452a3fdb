//! The field types that every kind is built from. Each reads `null` as empty.

use std::{borrow::Cow, fmt, marker::PhantomData, ops::Deref};

use serde::{
    Deserialize, Deserializer,
    de::{Error, MapAccess, Visitor},
};

use super::quantity;
use crate::{
    Time,
    v1::{Label, Labels, Owner, Resources},
};

/// A string, borrowed from the input unless it has escapes.
#[derive(Default)]
pub(super) struct Text<'a>(pub(super) Cow<'a, str>);

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(TextVisitor { numbers: false })
    }
}

struct TextVisitor {
    numbers: bool,
}

impl TextVisitor {
    fn number<'a, E: Error>(self, number: impl fmt::Display) -> Result<Text<'a>, E> {
        match self.numbers {
            true => Ok(Text(number.to_string().into())),
            false => Err(E::custom(format_args!("expected a string, found the number {number}: put it in quotes"))),
        }
    }
}

impl<'de> Visitor<'de> for TextVisitor {
    type Value = Text<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string, in quotes")
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(Text(text.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Text(text.to_owned().into()))
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Text::default())
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Self::Value, E> {
        self.number(number)
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<Self::Value, E> {
        self.number(number)
    }
}

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Text<'_> {
    pub(super) fn owned(&self) -> String {
        (*self.0).into()
    }
}

/// A value that may be `null`.
#[derive(Default)]
pub(super) struct Or<T>(pub(super) T);

pub(super) type List<T> = Or<Vec<T>>;

impl<'de, T: Deserialize<'de> + Default> Deserialize<'de> for Or<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        crate::api::json::or_default(input).map(Self)
    }
}

impl<T> Deref for Or<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// A map of strings.
#[derive(Default)]
pub(super) struct Pairs<'a>(pub(super) Vec<(Text<'a>, Text<'a>)>);

impl<'de: 'a, 'a> Deserialize<'de> for Pairs<'a> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Entries<'a>(PhantomData<Pairs<'a>>);

        impl<'de: 'a, 'a> Visitor<'de> for Entries<'a> {
            type Value = Pairs<'a>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a map of strings")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Pairs)
            }
        }
        input.deserialize_map(Entries(PhantomData))
    }
}

impl Pairs<'_> {
    /// The pairs whose key is `wanted`, sorted, so that equal maps give equal lists.
    pub(super) fn labels(&self, wanted: impl Fn(&str) -> bool) -> Vec<Label> {
        let kept = || self.0.iter().filter(|(key, _)| wanted(key));
        let mut labels = Vec::with_capacity(kept().count());
        labels.extend(kept().map(|(key, value)| Label { key: key.owned(), value: value.owned() }));
        labels.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        labels
    }
}

/// An RFC 3339 time, in whole seconds as Kubernetes stores it.
#[derive(Default, Clone, Copy)]
pub(super) struct Stamp(pub(super) Option<Time>);

impl<'de> Deserialize<'de> for Stamp {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let text = Text::deserialize(input)?;
        match text.parse::<Time>() {
            Ok(time) => Ok(Self(Some(Time::from_seconds(time.seconds())))),
            Err(_) if text.is_empty() => Ok(Self(None)),
            Err(_) => Err(D::Error::custom(format_args!("{:?} is not a time like 2026-01-31T12:00:00Z", &*text))),
        }
    }
}

/// A map of quantities. It remembers whether cpu and memory were named, even as zero.
#[derive(Default)]
pub(super) struct Quantities {
    pub(super) amounts: Resources,
    pub(super) names_cpu: bool,
    pub(super) names_memory: bool,
}

impl Quantities {
    pub(super) fn set(&mut self, name: &str, text: &str) -> Result<(), String> {
        let value = quantity::parse(text, if name == "cpu" { 3 } else { 0 }).filter(|&value| value < i64::MAX);
        *self.amounts.slot(name) =
            value.ok_or_else(|| format!("{name} {text:?} is not a usable quantity, like 500m or 2Gi"))?;
        self.names_cpu |= name == "cpu";
        self.names_memory |= name == "memory";
        Ok(())
    }
}

/// The text of a value that may be written as a bare number, such as a quantity, or a count beside `25%`.
pub(super) struct IntOrText<'a>(pub(super) Text<'a>);

impl<'de: 'a, 'a> Deserialize<'de> for IntOrText<'a> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(TextVisitor { numbers: true }).map(Self)
    }
}

impl IntOrText<'_> {
    pub(super) fn is_zero(&self) -> bool {
        matches!(&*self.0, "0" | "0%")
    }
}

impl<'de> Deserialize<'de> for Quantities {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Quantities {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of quantities, such as {cpu: 500m}")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, IntOrText(text))) = map.next_entry::<Text<'_>, _>()? {
            self.set(&name, &text).map_err(A::Error::custom)?;
        }
        Ok(self)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub(super) struct Meta<'a> {
    pub(super) name: Text<'a>,
    pub(super) namespace: Text<'a>,
    pub(super) uid: Text<'a>,
    pub(super) generation: Or<i64>,
    pub(super) creation_timestamp: Stamp,
    pub(super) deletion_timestamp: Stamp,
    pub(super) labels: Or<Pairs<'a>>,
    pub(super) annotations: Or<Pairs<'a>>,
    pub(super) owner_references: List<Owner>,
}

impl Meta<'_> {
    pub(super) fn labels(&self) -> Labels {
        Labels { labels: self.labels.labels(|_| true) }
    }

    /// The namespace of a namespaced object; kubectl's default if a manifest leaves it out.
    pub(super) fn namespace(&self) -> &str {
        if self.namespace.is_empty() { "default" } else { &self.namespace }
    }
}

/// The usual outline of an object.
#[derive(Default, Deserialize)]
#[serde(bound(deserialize = "'de: 'a, Spec: Deserialize<'de> + Default, Status: Deserialize<'de> + Default"))]
#[serde(expecting = "a Kubernetes object")]
pub(super) struct Outline<'a, Spec, Status> {
    pub(super) metadata: Meta<'a>,
    #[serde(default)]
    pub(super) spec: Or<Spec>,
    #[serde(default)]
    pub(super) status: Or<Status>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub(super) struct Condition<'a> {
    pub(super) r#type: Text<'a>,
    pub(super) status: Text<'a>,
    pub(super) reason: Text<'a>,
    pub(super) last_transition_time: Stamp,
}

/// Declares structs that borrow from JSON with camel-case keys, any of which may be absent.
macro_rules! shapes {
    ($($vis:vis struct $name:ident { $($(#[$meta:meta])* $field:ident: $type:ty,)* })*) => {$(
        #[derive(Default, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"), expecting = "a map")]
        $vis struct $name<'a> {
            $($(#[$meta])* $vis $field: $type,)*
            #[serde(skip)]
            _input: std::marker::PhantomData<&'a ()>,
        }
    )*};
}
pub(super) use shapes;
