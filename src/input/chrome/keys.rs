//! Finds an object's next key by guessing that it is laid out as it was before.
//!
//! Between two values stands text such as `,\n    "ts": `, and a trace has only a few dozen such
//! joints, in a few orders. Comparing against the joints that last followed this one replaces the
//! work on whitespace, punctuation and the key itself. A wrong guess only costs that work.

use wide::u8x16;

use super::scan::{Scan, Scanner};

const JOINT_BYTES: usize = 48;
const MOST_JOINTS: usize = 128;
/// The states before the first member, and after a member whose joint is not kept.
const START: u8 = 0;
const UNKNOWN: u8 = 1;

#[derive(Clone, Copy)]
struct Joint<T> {
    text: [u8x16; 3],
    /// A bit for each byte of `text` that counts.
    mask: u64,
    length: usize,
    /// `None` for the object's end.
    key: Option<Key<T>>,
    /// The joints that came next, the latest first; `START` where there are fewer.
    successors: [u8; 4],
}

#[derive(Clone, Copy)]
pub struct Key<T> {
    /// Where it stands, with its quotes: in a joint, or for the caller in the scanner's text.
    pub start: usize,
    pub length: usize,
    pub meaning: T,
}

pub struct Keys<T> {
    joints: Vec<Joint<T>>,
    latest: u8,
    meaning_of: fn(&[u8]) -> T,
}

impl<T: Copy> Keys<T> {
    pub fn new(meaning_of: fn(&[u8]) -> T) -> Self {
        // No comparison of 48 bytes satisfies this mask.
        let state = Joint {
            text: Default::default(),
            mask: u64::MAX,
            length: 0,
            key: None,
            successors: [START; 4],
        };
        Self { joints: vec![state; 2], latest: START, meaning_of }
    }

    /// The next call is at an object's `{`.
    pub fn begin(&mut self) {
        self.latest = START;
    }

    /// Moves to the next member's value, or past the object's end.
    #[inline(always)]
    pub fn next(&mut self, scanner: &mut Scanner) -> Scan<Option<Key<T>>> {
        let start = scanner.at;
        if let Some(&ahead) = scanner.rest().first_chunk::<JOINT_BYTES>() {
            let ahead: [u8x16; 3] = bytemuck::cast(ahead);
            for index in self.joints[usize::from(self.latest)].successors {
                let joint = &self.joints[usize::from(index)];
                let equal = |part: usize| {
                    u64::from(ahead[part].simd_eq(joint.text[part]).to_bitmask()) << (16 * part)
                };
                if (equal(0) | equal(1) | equal(2)) & joint.mask == joint.mask {
                    (self.latest, scanner.at) = (index, start + joint.length);
                    return Ok(joint.key.map(|key| Key { start: start + key.start, ..key }));
                }
            }
        }
        self.scan_and_learn(scanner)
    }

    #[cold]
    fn scan_and_learn(&mut self, scanner: &mut Scanner) -> Scan<Option<Key<T>>> {
        let (start, ahead) = (scanner.at, scanner.rest());
        let has_member = match self.latest {
            START => scanner
                .expect(b'{')
                .and_then(|()| scanner.accept(b'}'))
                .map(|is_empty| !is_empty)?,
            _ => scanner.has_more(b'}')?,
        };
        let mut key = None;
        if has_member {
            scanner.peek()?;
            let (quote, name) = (scanner.at, scanner.key()?);
            key = Some(Key {
                start: quote - start,
                length: name.len() + 2,
                meaning: (self.meaning_of)(name),
            });
            scanner.peek()?;
        }
        let index = self.remember(&ahead[..scanner.at - start], key);
        if let Some(index) = index {
            let successors = &mut self.joints[usize::from(self.latest)].successors;
            successors.rotate_right(1);
            successors[0] = index;
        }
        self.latest = index.unwrap_or(UNKNOWN);
        Ok(key.map(|key| Key { start: start + key.start, ..key }))
    }

    /// A key with an escape is not kept, since the scanner has to see those.
    fn remember(&mut self, bytes: &[u8], key: Option<Key<T>>) -> Option<u8> {
        let mut text = [0; JOINT_BYTES];
        text.get_mut(..bytes.len()).filter(|_| !bytes.contains(&b'\\'))?.copy_from_slice(bytes);
        let text = bytemuck::cast(text);
        let index = self.joints.iter().position(|joint| joint.text == text).or_else(|| {
            let joint = Joint {
                text,
                mask: (1 << bytes.len()) - 1,
                length: bytes.len(),
                key,
                successors: [START; 4],
            };
            (self.joints.len() < MOST_JOINTS).then(|| self.joints.push(joint))?;
            Some(self.joints.len() - 1)
        });
        index.map(|index| index as u8)
    }
}
