//! Durations and shares, as policies, flags and annotations write them.

use std::{borrow::Cow, fmt, time::Duration};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;

/// Parses a duration as Go writes it, such as `1h30m`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let parsed = || {
        let (mut rest, mut seconds) = (text.strip_prefix('+').unwrap_or(text), 0.0);
        if rest == "0" {
            return Some(Duration::ZERO);
        }
        loop {
            let is_number = |c: char| c.is_ascii_digit() || c == '.';
            let (number, tail) = rest.split_at(rest.find(|c| !is_number(c))?);
            let (unit, tail) = tail.split_at(tail.find(is_number).unwrap_or(tail.len()));
            let units =
                [("h", 3600.0), ("m", 60.0), ("s", 1.0), ("ms", 1e-3), ("us", 1e-6), ("µs", 1e-6), ("ns", 1e-9)];
            seconds += number.parse::<f64>().ok()? * units.iter().find(|(name, _)| *name == unit)?.1;
            rest = tail;
            if rest.is_empty() {
                // Go's limit, about 292 years.
                return (seconds < 9.2e9).then(|| Duration::from_secs_f64(seconds));
            }
        }
    };
    parsed().ok_or_else(|| format!("{text:?} is not a duration: write one like 90s, 5m or 1h30m, and a day as 24h"))
}

/// A duration that displays briefly, in its two largest units.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span(pub(crate) Duration);

impl Span {
    pub(crate) fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    pub(super) fn from_value(value: &Value) -> Result<Self, String> {
        match value {
            Value::String(text) => parse_duration(text).map(Self),
            Value::Number(number) => Err(format!("{number} has no unit: write a duration like {number}s or {number}m")),
            other => Err(format!("expected a duration like 5m, found {other}")),
        }
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Self::from_value(&Value::deserialize(input)?).map_err(D::Error::custom)
    }
}

impl JsonSchema for Span {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "pattern": r"^[-+]?(0|([0-9]*\.?[0-9]+(ns|us|µs|ms|s|m|h))+)$"})
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total = self.0.as_secs();
        let parts = [(total / 86_400, 'd'), (total / 3600 % 24, 'h'), (total / 60 % 60, 'm'), (total % 60, 's')];
        let Some(first) = parts.iter().position(|(count, _)| *count > 0) else { return f.write_str("0s") };
        let mut shown = parts[first..].iter().take(2).filter(|(count, _)| *count > 0);
        shown.try_for_each(|(count, unit)| write!(f, "{count}{unit}"))
    }
}

/// A count, or a percentage of some whole.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum CountOrPercent {
    Count(u64),
    Percent(f64),
}

impl CountOrPercent {
    /// How many of `whole` that is, rounded down.
    pub(crate) fn of(self, whole: usize) -> usize {
        match self {
            Self::Count(count) => count.try_into().unwrap_or(usize::MAX),
            Self::Percent(percent) => (percent * whole as f64 / 100.0) as usize,
        }
    }
}

impl<'de> Deserialize<'de> for CountOrPercent {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(input)?;
        let percent = value.as_str().and_then(|text| text.strip_suffix('%')?.trim_end().parse().ok());
        let percent = percent.filter(|percent| (0.0..=100.0).contains(percent)).map(Self::Percent);
        let count = value.as_u64().or_else(|| value.as_str()?.parse().ok()).map(Self::Count);
        count
            .or(percent)
            .ok_or_else(|| D::Error::custom(format_args!("expected a count like 2, or 0% to 100%, found {value}")))
    }
}

impl JsonSchema for CountOrPercent {
    fn schema_name() -> Cow<'static, str> {
        "CountOrPercent".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["integer", "string"], "minimum": 0, "pattern": r"^[0-9.]+ ?%?$"})
    }
}

impl fmt::Display for CountOrPercent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_gos() {
        for (text, millis) in [("0", 0), ("1h30m", 5_400_000), ("1.5h", 5_400_000), ("250ms", 250), (".5s", 500)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "300", "1d", "-5m", "h", "1h 30m", "1..5s", "9999999999h"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn spans_show_their_two_largest_units() {
        let shown = [0, 59, 90, 3600, 90_061].map(|seconds| Span::seconds(seconds).to_string());
        assert_eq!(shown, ["0s", "59s", "1m30s", "1h", "1d1h"]);
    }
}
