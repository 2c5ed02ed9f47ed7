//! Decimal digits to a number. A trace has a timestamp of up to 19 digits in every event.

/// Appends the digits that `text` starts with to `value`, and returns the rest too.
/// `None` if the number does not fit.
#[inline(always)]
pub fn leading_digits(mut text: &[u8], mut value: u64) -> Option<(u64, &[u8])> {
    while let Some((&block, rest)) = text.split_first_chunk()
        && let Some(number) = eight_digits(block)
    {
        value = value.checked_mul(100_000_000)?.checked_add(number)?;
        text = rest;
    }
    while let [digit @ b'0'..=b'9', rest @ ..] = text {
        value = value.checked_mul(10)?.checked_add(u64::from(digit - b'0'))?;
        text = rest;
    }
    Some((value, text))
}

/// Works on all eight in one register, in which the first digit is the lowest byte.
#[inline(always)]
fn eight_digits(block: [u8; 8]) -> Option<u64> {
    const EACH_BYTE: u64 = u64::from_le_bytes([1; 8]);
    let digits = u64::from_le_bytes(block) ^ (EACH_BYTE * u64::from(b'0'));
    // Adding 6 carries into the upper half of a byte from 10 on.
    if (digits | digits.wrapping_add(EACH_BYTE * 6)) & (EACH_BYTE * 0xf0) != 0 {
        return None;
    }
    // Each step joins neighbours, and so halves the count of numbers.
    let pairs = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    Some((fours * 10_000 + (fours >> 32)) & 0xffff_ffff)
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(crate::testing::seeded(2000))]

        #[test]
        fn digits_are_read_as_the_standard_library_reads_them(
            digits in "[0-9]{1,21}",
            other in proptest::prop_oneof![0..b'0', b':'..=u8::MAX],
        ) {
            let rest = [other, b'1', b'2', b'3', b'4', b'5', b'6', b'7'];
            let text = [digits.as_bytes(), &rest].concat();
            let expected = digits.parse().ok().map(|number| (number, &rest[..]));
            proptest::prop_assert_eq!(leading_digits(&text, 0), expected);
        }
    }
}
