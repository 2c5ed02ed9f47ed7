//! Times to and from decimal text, exactly.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Serialize, Serializer, ser::Error};
use serde_json::value::RawValue;

use super::Nanos;
use super::digits::leading_digits;

/// A unit, as the power of ten that turns it into nanoseconds.
#[derive(Clone, Copy)]
pub enum Unit {
    Nanos = 0,
    Micros = 3,
    Millis = 6,
    Seconds = 9,
}

const UNITS: [(&str, Unit); 5] = [
    ("ns", Unit::Nanos),
    ("us", Unit::Micros),
    ("µs", Unit::Micros),
    ("ms", Unit::Millis),
    ("s", Unit::Seconds),
];

impl Nanos {
    /// Reads a decimal number exactly, rounding half away from zero.
    #[inline]
    pub fn parse(text: &[u8], unit: Unit) -> Option<Self> {
        Self::parse_plain(text, unit).or_else(|| Self::parse_any(text, unit))
    }

    /// The fast path: digits, and no more decimals than there are nanoseconds for.
    #[inline(always)]
    fn parse_plain(text: &[u8], unit: Unit) -> Option<Self> {
        let (whole, rest) = leading_digits(text, 0)?;
        let (value, decimals) = match rest {
            _ if rest.len() == text.len() => return None,
            [] => (whole, 0),
            [b'.', fraction @ ..] => (
                leading_digits(fraction, whole).filter(|(_, rest)| rest.is_empty())?.0,
                fraction.len(),
            ),
            _ => return None,
        };
        let scale = 10u64.pow((unit as u32).checked_sub(decimals as u32)?);
        Self::checked(value.checked_mul(scale)?.into())
    }

    #[cold]
    fn parse_any(text: &[u8], unit: Unit) -> Option<Self> {
        let (negative, text) = match text {
            [b'-', rest @ ..] => (true, rest),
            [b'+', rest @ ..] => (false, rest),
            _ => (false, text),
        };
        let (whole, rest) = split_digits(text);
        let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), split_digits);
        let exponent: i16 = match rest {
            [] => 0,
            [b'e' | b'E', exponent @ ..] => std::str::from_utf8(exponent).ok()?.parse().ok()?,
            _ => return None,
        };
        if whole.is_empty() && fraction.is_empty() {
            return None;
        }
        let kept = whole.len() as isize + unit as isize + isize::from(exponent);
        let mut digits = whole.iter().chain(fraction).map(|digit| u64::from(digit - b'0'));
        let mut value = 0u64;
        for _ in 0..kept {
            value = value.checked_mul(10)?.checked_add(digits.next().unwrap_or(0))?;
        }
        let value = i128::from(value) + i128::from(kept >= 0 && digits.next() >= Some(5));
        Self::checked(if negative { -value } else { value })
    }

    /// Appends exact microseconds. Whole ones get no fraction: Perfetto reads integers exactly.
    pub fn write_micros(self, out: &mut Vec<u8>) {
        if self.get() < 0 {
            out.push(b'-');
        }
        let whole = self.get().unsigned_abs() / 1000;
        let rest = self.get().unsigned_abs() % 1000;
        out.extend_from_slice(itoa::Buffer::new().format(whole).as_bytes());
        if rest != 0 {
            let digit = |value: u64| b'0' + (value % 10) as u8;
            out.extend_from_slice(&[b'.', digit(rest / 100), digit(rest / 10), digit(rest)]);
        }
    }

    /// To three digits, for an estimate in a sentence.
    pub fn rounded(self) -> String {
        let (value, unit) = match self.get().unsigned_abs() {
            0 => return "0".into(),
            1..999_500 => (self.as_micros(), "us"),
            999_500..999_500_000 => (self.as_millis(), "ms"),
            _ => (self.as_millis() / 1e3, "s"),
        };
        let decimals = match value.abs() {
            99.95.. => 0,
            9.995.. => 1,
            _ => 2,
        };
        format!("{value:.decimals$} {unit}")
    }

    pub fn micros_text(self) -> String {
        let mut text = Vec::new();
        self.write_micros(&mut text);
        text.into_iter().map(char::from).collect()
    }
}

fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().position(|byte| !byte.is_ascii_digit()).unwrap_or(text.len()))
}

/// Reads a length with its unit, such as `-400us` or `1.5 s`.
impl FromStr for Nanos {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_lowercase();
        let with_unit = |(suffix, unit): &(&str, Unit)| {
            Self::parse(lower.strip_suffix(suffix)?.trim_end().as_bytes(), *unit)
        };
        let zero = || Self::parse(lower.as_bytes(), Unit::Seconds).filter(|time| time.get() == 0);
        (UNITS.iter().find_map(with_unit).or_else(zero))
            .ok_or_else(|| "expected a number and a unit (ns, us, ms or s), such as 1.5ms".into())
    }
}

/// A length for people to read, in the unit that suits it.
impl fmt::Display for Nanos {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let nanos = self.get() as f64;
        match self.get().unsigned_abs() {
            0..1_000_000 => write!(f, "{} us", self.as_micros()),
            1_000_000..1_000_000_000 => write!(f, "{:.3} ms", nanos / 1e6),
            1_000_000_000..86_400_000_000_000 => write!(f, "{:.3} s", nanos / 1e9),
            _ => write!(f, "{:.1} days", nanos / 86_400e9),
        }
    }
}

/// JSON results hold exact decimal microseconds.
impl Serialize for Nanos {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        RawValue::from_string(self.micros_text()).map_err(S::Error::custom)?.serialize(serializer)
    }
}

impl JsonSchema for Nanos {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Microseconds".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "number"})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_are_read_exactly() {
        for (text, nanos) in [
            ("1778655624745710.630", Some(1_778_655_624_745_710_630)),
            ("7.0439999999999996", Some(7044)),
            ("0.00012345678901234567890123", Some(0)),
            ("-0.0005", Some(-1)),
            ("1.5e3", Some(1_500_000)),
            ("5E-4", Some(1)),
            ("5e-5", Some(0)),
            ("1e30", None),
            ("1778655624745710630", None),
            ("", None),
            ("1x", None),
        ] {
            assert_eq!(
                Nanos::parse(text.as_bytes(), Unit::Micros),
                nanos.map(Nanos::new),
                "{text}"
            );
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::testing::seeded(2000))]

        #[test]
        fn the_fast_path_agrees_with_the_plain_one(text in "[0-9]{0,19}[.:/x]?[0-9]{0,10}") {
            for unit in [Unit::Nanos, Unit::Micros, Unit::Seconds] {
                proptest::prop_assert_eq!(Nanos::parse(text.as_bytes(), unit), Nanos::parse_any(text.as_bytes(), unit));
            }
        }
    }

    #[test]
    fn lengths_need_a_unit() {
        assert_eq!("-400us".parse(), Ok(Nanos::new(-400_000)));
        assert_eq!("1.5 MS".parse(), Ok(Nanos::new(1_500_000)));
        assert_eq!("0".parse(), Ok(Nanos::new(0)));
        assert!("400".parse::<Nanos>().is_err());
    }

    #[test]
    fn microseconds_are_written_exactly() {
        assert_eq!(
            [Nanos::new(-5), Nanos::new(2000), Nanos::new(1010)].map(Nanos::micros_text),
            ["-0.005", "2", "1.010"]
        );
    }
}
