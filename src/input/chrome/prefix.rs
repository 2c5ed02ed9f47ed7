//! Tests whether a text starts with a short known one, 16 bytes at a time.

use wide::u8x16;

pub const LONGEST: usize = 48;

#[derive(Clone, Copy, PartialEq)]
pub struct Prefix {
    /// With zeros after its end.
    text: [u8x16; 3],
    /// All bits of each byte that counts.
    mask: [u8x16; 3],
    is_long: bool,
}

impl Prefix {
    /// No text starts with it, since it wants a bit that its mask clears.
    pub const NONE: Self =
        Self { text: [u8x16::from_array([1; 16]); 3], mask: [u8x16::ZERO; 3], is_long: false };

    /// The first `length` bytes of `text`.
    #[inline(always)]
    pub fn new(text: &[u8; LONGEST], length: usize) -> Self {
        const ONES_THEN_ZEROS: [[u8; LONGEST]; 2] = [[u8::MAX; LONGEST], [0; LONGEST]];
        let mask = &ONES_THEN_ZEROS.as_flattened()[LONGEST - length..][..LONGEST];
        let mask: [u8x16; 3] = bytemuck::pod_read_unaligned(mask);
        let text: [u8x16; 3] = bytemuck::cast(*text);
        Self { text: [0, 1, 2].map(|part| text[part] & mask[part]), mask, is_long: length > 16 }
    }

    #[inline(always)]
    pub fn begins(&self, text: &[u8; LONGEST]) -> bool {
        let blocks = text.as_chunks().0;
        let equal = |part: usize| {
            (u8x16::from_array(blocks[part]) & self.mask[part]).simd_eq(self.text[part])
        };
        equal(0).all() && (!self.is_long || (equal(1) & equal(2)).all())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_of_a_prefix_counts_and_no_other() {
        let text = [b'a'; LONGEST];
        assert!(!Prefix::NONE.begins(&text) && !Prefix::NONE.begins(&[1; LONGEST]));
        for length in 0..=LONGEST {
            for place in 0..LONGEST {
                let mut other = text;
                other[place] = b'b';
                assert_eq!(Prefix::new(&text, length).begins(&other), place >= length);
            }
        }
    }
}
