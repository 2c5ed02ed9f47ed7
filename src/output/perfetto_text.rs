//! Respells the few pieces of valid JSON that some version of Perfetto misreads.

use crate::model::json;

/// Perfetto's parser overflows on this many digits after the point.
const LONG_FRACTION: usize = 19;

/// Surrogate escapes fail from v53 on, so text is raw UTF-8. A final `\\` fails in v52.
pub fn write_string(text: &str, out: &mut Vec<u8>) {
    json::write_string(text, out);
    if text.ends_with('\\') {
        out.truncate(out.len() - 2);
        out.extend_from_slice(b"u005c\"");
    }
}

/// Copies compact JSON. Integers beyond 64 signed bits would wrap, so they become strings.
pub fn write_value(mut rest: &[u8], out: &mut Vec<u8>) {
    while let Some(&first) = rest.first() {
        let length = match first {
            b'"' => json::string_length(rest),
            b'-' | b'0'..=b'9' => rest.iter().take_while(|byte| !b",]}".contains(byte)).count(),
            _ => 1,
        };
        let (token, after) = rest.split_at(length);
        match first {
            b'"' if token.contains(&b'\\') => write_string(&json::text(token), out),
            b'-' | b'0'..=b'9' => write_number(&json::text(token), out),
            _ => out.extend_from_slice(token),
        }
        rest = after;
    }
}

fn write_number(text: &str, out: &mut Vec<u8>) {
    let is_integer = !text.contains(['.', 'e', 'E']);
    match text.parse::<f64>() {
        _ if is_integer && text.parse::<i64>().is_err() => write_string(text, out),
        Ok(number) if !is_integer && text.len() > LONG_FRACTION && number.is_finite() => {
            out.extend(format!("{number:e}").bytes())
        }
        _ => out.extend_from_slice(text.as_bytes()),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_what_perfetto_misreads_is_respelled() {
        let mut out = Vec::new();
        super::write_value(br#"{"a":[18446744073709551557,9223372036854775807,0.00012500000000000000000],"b":"\ud83d\ude00\n\\"}"#, &mut out);
        assert_eq!(
            String::from_utf8(out).unwrap(),
            r#"{"a":["18446744073709551557",9223372036854775807,1.25e-4],"b":"😀\n\u005c"}"#
        );
    }
}
