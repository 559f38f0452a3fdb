//! Text on its way to a terminal or a log.

use std::{error::Error, fmt, fmt::Write, iter};

/// Shows text from a cluster or a file with its control characters escaped, so that it can
/// neither move the cursor nor start a line of its own.
#[derive(Debug, Clone, Copy)]
pub struct Printable<'a>(pub &'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| {
            let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if c.is_control() || reorders { write!(f, "{}", c.escape_default()) } else { f.write_char(c) }
        })
    }
}

/// An error and its sources on one line, leaving out those that an outer one already quotes.
pub fn chain(error: &(dyn Error + 'static)) -> String {
    let mut line = error.to_string();
    for source in iter::successors(error.source(), |&error| error.source()) {
        let text = source.to_string();
        if !line.contains(&text) {
            line = format!("{line}: {text}");
        }
    }
    line
}

/// `line 7: profiles[0].name: what is wrong`.
impl fmt::Display for crate::v1::Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.line > 0 {
            write!(f, "line {}: ", self.line)?;
        }
        if !self.path.is_empty() {
            write!(f, "{}: ", self.path)?;
        }
        f.write_str(&self.message)
    }
}

impl Error for crate::v1::Diagnostic {}
