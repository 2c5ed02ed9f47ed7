//! Args as typed debug annotations, in one pass over their compact JSON.

use super::interning::{Table, is_same};
use super::wire::{Wire, annotation, event, interned};
use crate::model::json;

pub struct Annotations<'a> {
    pub keys: Table<'a>,
    pub strings: Table<'a>,
}

impl<'a> Annotations<'a> {
    pub fn new() -> Self {
        Self {
            keys: Table::new(interned::ANNOTATION_NAMES),
            strings: Table::new(interned::ANNOTATION_STRINGS),
        }
    }

    #[inline]
    pub fn write(&mut self, args: &'a [u8], out: &mut Vec<u8>) {
        if args.len() > "{}".len() {
            self.write_members(event::ANNOTATION, args, out);
        }
    }

    /// Like the next two, this returns the text after what `json` starts with.
    fn write_members(&mut self, field: u32, mut json: &'a [u8], out: &mut Vec<u8>) -> &'a [u8] {
        while let [b'{' | b',', member @ ..] = json {
            let guess = self.keys.guess();
            let is_right = !guess.is_empty()
                && member.get(..guess.len()).is_some_and(|start| is_same(start, guess));
            let (key, rest) =
                member.split_at(if is_right { guess.len() } else { json::string_length(member) });
            let iid = if is_right { self.keys.confirm() } else { self.keys.iid(key, json::text) };
            out.message(field, |entry| {
                entry.number(annotation::NAME_IID, iid);
                json = self.write_value(&rest[1..], entry);
            });
        }
        &json[1..]
    }

    #[inline(always)]
    fn write_value(&mut self, json: &'a [u8], out: &mut Vec<u8>) -> &'a [u8] {
        // Most values are short whole numbers, which cannot overflow.
        let mut number = 0;
        let mut length = 0;
        while length < 18
            && let Some(digit @ b'0'..=b'9') = json.get(length)
        {
            number = number * 10 + u64::from(digit - b'0');
            length += 1;
        }
        if let rest @ [b',' | b'}' | b']', ..] = &json[length..] {
            out.number(annotation::INT, number);
            return rest;
        }
        self.write_other_value(json, out)
    }

    /// What has no type of its own stays text: an entry without a value would vanish, and shift
    /// the indexes of an array. So do integers too large for 64 bits, whose digits all matter.
    fn write_other_value(&mut self, mut json: &'a [u8], out: &mut Vec<u8>) -> &'a [u8] {
        let length = match json {
            [b'{', b'}', ..] | [b'[', b']', ..] => 2,
            [b'{', ..] => return self.write_members(annotation::DICT_ENTRY, json, out),
            [b'[', ..] => {
                while let [b'[' | b',', element @ ..] = json {
                    out.message(annotation::ARRAY_VALUE, |entry| {
                        json = self.write_value(element, entry)
                    });
                }
                return &json[1..];
            }
            [b'"', ..] => json::string_length(json),
            _ => json.iter().take_while(|byte| !matches!(byte, b',' | b'}' | b']')).count(),
        };
        let (value, rest) = json.split_at(length);
        let number = match value.first() {
            Some(b'-' | b'0'..=b'9') => std::str::from_utf8(value).ok(),
            _ => None,
        };
        let is_fraction = |text: &&str| text.bytes().any(|byte| matches!(byte, b'.' | b'e' | b'E'));
        if let Some(integer) = number.and_then(|text| text.parse::<i64>().ok()) {
            out.number(annotation::INT, integer as u64);
        } else if let Some(fraction) =
            number.filter(is_fraction).and_then(|text| text.parse::<f64>().ok())
        {
            out.fixed(annotation::DOUBLE, fraction.to_bits());
        } else if matches!(value, b"true" | b"false") {
            out.number(annotation::BOOL, (value == b"true").into());
        } else {
            out.number(annotation::STRING_IID, self.strings.iid(value, json::text));
        }
        rest
    }
}
