//! Times at which evictions are allowed.
//!
//! A window opens by its zone's wall clock and stays open for a fixed length of real time. An
//! opening that daylight saving skips happens when the clocks have gone forward.

use std::time::Duration;

use croner::{
    Cron,
    parser::{CronParser, Seconds, Year},
};
use jiff::{Timestamp, ZonedDateTime, tz::TimeZone};
use reseat_proto::Time;
use schemars::JsonSchema;
use serde::Deserialize;

use super::values::Span;

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "WrittenWindow")]
#[schemars(with = "WrittenWindow")]
pub(crate) struct Window {
    schedule: Cron,
    duration: Duration,
    zone: TimeZone,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct WrittenWindow {
    /// When it opens, in five-field cron, such as `0 22 * * 1-5`.
    schedule: String,
    /// How long it stays open.
    duration: Span,
    /// An IANA name, such as `Europe/Berlin`. UTC if unset.
    time_zone: Option<String>,
}

impl TryFrom<WrittenWindow> for Window {
    type Error = String;

    fn try_from(WrittenWindow { schedule, duration, time_zone }: WrittenWindow) -> Result<Self, String> {
        let parser =
            CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).sloppy_ranges(true).build();
        let refused =
            |problem: String| format!("schedule {schedule:?} {problem}; write five fields, like \"0 22 * * 1-5\"");
        let zone = time_zone.as_deref().map_or(Ok(TimeZone::UTC), |name| {
            TimeZone::get(name)
                .map_err(|_| format!("unknown timeZone {name:?}: write an IANA name, like Europe/Berlin"))
        })?;
        if duration.0.is_zero() {
            return Err("a duration of 0 never opens: give it a length, like 8h".into());
        }
        let cron = parser.parse(&schedule).map_err(|error| refused(format!("is not cron: {error}")))?;
        let window = Self { schedule: cron, duration: duration.0, zone };
        window.opens_after(Time::default()).ok_or_else(|| refused("names a day that never comes".into()))?;
        Ok(window)
    }
}

impl Window {
    /// `now` if it is open, or else when it opens.
    pub(crate) fn open_from(&self, now: Time) -> Option<Time> {
        self.opens_after(now - self.duration).map(|opening| opening.max(now))
    }

    fn opens_after(&self, time: Time) -> Option<Time> {
        let local = ZonedDateTime::new(Timestamp::from(Time::from_seconds(time.seconds())), self.zone.clone());
        self.schedule.find_next_occurrence(&local, false).ok().map(|opening| opening.timestamp().into())
    }
}
