//! Kubernetes resource quantities, parsed exactly.

/// The quantity in units of 10^-`decimals`, rounded up as Kubernetes does.
///
/// `None` if it is malformed or negative. One that is too large for an `i64` saturates.
pub(super) fn parse(text: &str, decimals: i32) -> Option<i64> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let (number, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if whole.len() + fraction.len() == 0 || fraction.contains('.') {
        return None;
    }
    let (binary, decimal): (u32, i32) = match suffix {
        "" => (0, 0),
        "n" => (0, -9),
        "u" => (0, -6),
        "m" => (0, -3),
        "k" => (0, 3),
        "M" => (0, 6),
        "G" => (0, 9),
        "T" => (0, 12),
        "P" => (0, 15),
        "E" => (0, 18),
        "Ki" => (10, 0),
        "Mi" => (20, 0),
        "Gi" => (30, 0),
        "Ti" => (40, 0),
        "Pi" => (50, 0),
        "Ei" => (60, 0),
        _ => (0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?),
    };

    // Nineteen digits and a binary suffix fit in 128 bits. Further digits can only round up.
    let mut exponent = i64::from(decimal) + i64::from(decimals) - fraction.len() as i64;
    let (mut digits, mut inexact) = (0u128, false);
    for digit in whole.bytes().chain(fraction.bytes()).map(|byte| u128::from(byte - b'0')) {
        if digits < 10u128.pow(19) {
            digits = digits * 10 + digit;
        } else {
            exponent += 1;
            inexact |= digit != 0;
        }
    }
    let digits = (digits + u128::from(inexact)) << binary;
    let scale = 10u128.checked_pow(exponent.unsigned_abs().min(64) as u32).unwrap_or(u128::MAX);
    let value = if exponent >= 0 { digits.saturating_mul(scale) } else { digits.div_ceil(scale) };
    Some(value.try_into().unwrap_or(i64::MAX))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::parse;

    #[test]
    fn reads_every_suffix_and_rounds_up() {
        for (text, decimals, value) in [
            ("250m", 3, 250),
            ("1.5", 3, 1500),
            (".5", 3, 500),
            ("1234567n", 3, 2),
            ("100u", 3, 1),
            ("1.5Gi", 0, 3 << 29),
            ("1Ei", 0, 1 << 60),
            ("129e6", 0, 129_000_000),
            ("1E", 0, 1_000_000_000_000_000_000),
            ("1E3", 0, 1000),
            ("1e-99", 0, 1),
            ("0e99", 0, 0),
            ("1e30", 0, i64::MAX),
            ("1.0000000000000000000000001", 0, 2),
        ] {
            assert_eq!(parse(text, decimals), Some(value), "{text}");
        }
    }

    #[test]
    fn refuses_what_kubernetes_refuses() {
        for text in ["", ".", "Mi", "-1", "1K", "1 Gi", "1.2.3", "1e", "1GB", "lots"] {
            assert_eq!(parse(text, 0), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn spellings_of_one_amount_agree(n in 0..1_000_000_000i64) {
            prop_assert_eq!(parse(&format!("{n}m"), 3), Some(n));
            prop_assert_eq!(parse(&format!("{}.{:03}", n / 1000, n % 1000), 3), Some(n));
            prop_assert_eq!(parse(&format!("{n}e-3"), 3), Some(n));
            prop_assert_eq!(parse(&format!("{n}Mi"), 0), Some(n << 20));
        }

        #[test]
        fn no_text_panics_or_goes_negative(text in "[-+]?[0-9.]{0,45}([eE][-+]?[0-9]{0,11}|[KEn]i?|\\PC)?") {
            prop_assert!(parse(&text, 3).is_none_or(|value| value >= 0));
        }
    }
}
