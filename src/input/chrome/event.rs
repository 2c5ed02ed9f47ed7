//! One valid event, from text to a flat record.

use super::scan::{Scalar, Scan, Scanner};
use crate::model::{ArgStore, Args, Nanos, Strings, Symbol, Unit, json};

/// The id of a flow or of an async span.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Id {
    #[default]
    None,
    Number(u64),
    Text(Symbol),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Event {
    /// Where it starts in the file.
    pub offset: u64,
    pub time: Option<Nanos>,
    pub length: Option<Nanos>,
    pub args: Args,
    pub correlation: u64,
    pub id: Id,
    pub name: Symbol,
    pub category: Symbol,
    pub pid: Symbol,
    pub tid: Symbol,
    pub extra_fields: Symbol,
    /// 0 for `{}`, with which Paddle and JAX end their events; `?` where there is none.
    pub phase: u8,
    /// `"bp": "e"`.
    pub binds_to_enclosing: bool,
    pub flow_in: bool,
    pub flow_out: bool,
}

/// Events with the strings and the args that they refer to.
#[derive(Default)]
pub struct Events {
    pub list: Vec<Event>,
    pub strings: Strings,
    pub args: ArgStore,
    extra_fields: Vec<u8>,
}

impl Events {
    /// Parses the object at the scanner's position, without adding it to the list.
    #[inline]
    pub fn parse(&mut self, scanner: &mut Scanner) -> Scan<Event> {
        let mut event = Event::default();
        scanner.expect(b'{')?;
        if scanner.accept(b'}')? {
            return Ok(event);
        }
        event.phase = b'?';
        self.extra_fields.clear();
        loop {
            match scanner.key()? {
                b"ph" => {
                    event.phase =
                        if let Scalar::Plain(&[phase]) = scanner.scalar()? { phase } else { b'?' }
                }
                b"name" => event.name = self.symbol(scanner.scalar()?),
                b"cat" => event.category = self.symbol(scanner.scalar()?),
                b"pid" => event.pid = self.symbol(scanner.scalar()?),
                b"tid" => event.tid = self.symbol(scanner.scalar()?),
                b"ts" => event.time = micros(scanner.scalar()?),
                b"dur" => event.length = micros(scanner.scalar()?),
                b"args" => self.parse_args(scanner, &mut event)?,
                b"bp" => {
                    event.binds_to_enclosing = matches!(scanner.scalar()?, Scalar::Plain(b"e"))
                }
                b"flow_in" => event.flow_in = matches!(scanner.scalar()?, Scalar::True),
                b"flow_out" => event.flow_out = matches!(scanner.scalar()?, Scalar::True),
                b"bind_id" => event.id = self.id(scanner.scalar()?),
                // Flows get new ids when they are written, so theirs need not be kept as text.
                b"id" if matches!(event.phase, b's' | b't' | b'f') => {
                    event.id = self.id(scanner.scalar()?)
                }
                key => self.parse_extra_field(key, scanner, &mut event)?,
            }
            if !scanner.has_more(b'}')? {
                break;
            }
        }
        if !self.extra_fields.is_empty() && !matches!(event.phase, b's' | b't' | b'f') {
            event.extra_fields = self.strings.intern_utf8(&self.extra_fields);
        }
        Ok(event)
    }

    #[inline(always)]
    fn symbol(&mut self, value: Scalar) -> Symbol {
        match value {
            Scalar::Plain(text) => self.strings.intern_utf8(text),
            Scalar::Escaped(text) => self.strings.intern(&json::unescape(text)),
            Scalar::True | Scalar::Nothing => Symbol::EMPTY,
        }
    }

    fn id(&mut self, value: Scalar) -> Id {
        match value {
            Scalar::Plain(text) if let Some(number) = unsigned(text) => Id::Number(number),
            _ => Id::Text(self.symbol(value)),
        }
    }

    fn parse_args(&mut self, scanner: &mut Scanner, event: &mut Event) -> Scan<()> {
        let out = &mut self.args.bytes;
        let start = out.len();
        scanner.unusual = false;
        if scanner.peek()? == b'{' {
            scanner.copy_object(out, 1, |key, value| {
                if matches!(key, b"correlation" | b"correlation id") {
                    event.correlation = unsigned(value).unwrap_or(0);
                }
            })?;
        } else {
            // Viewers need an object.
            out.extend_from_slice(b"{\"value\":");
            scanner.copy_value(out, 2)?;
            out.push(b'}');
        }
        if matches!(&out[start..], b"{}" | b"{\"value\":null}") {
            out.truncate(start);
        }
        event.args = Args::new(start, out.len() - start, scanner.unusual);
        Ok(())
    }

    fn parse_extra_field(
        &mut self,
        key: &[u8],
        scanner: &mut Scanner,
        event: &mut Event,
    ) -> Scan<()> {
        let mut fields = std::mem::take(&mut self.extra_fields);
        [b",\"", key, b"\":"].iter().for_each(|part| fields.extend_from_slice(part));
        let start = fields.len();
        scanner.copy_value(&mut fields, 1)?;
        if matches!(key, b"id" | b"id2") && event.id == Id::None {
            event.id = self.id(Scalar::Plain(json::text(&fields[start..]).as_bytes()));
        }
        self.extra_fields = fields;
        Ok(())
    }
}

#[inline(always)]
fn micros(value: Scalar) -> Option<Nanos> {
    if let Scalar::Plain(text) = value { Nanos::parse(text, Unit::Micros) } else { None }
}

fn unsigned(text: &[u8]) -> Option<u64> {
    let digit = |byte: &u8| byte.is_ascii_digit().then(|| u64::from(byte - b'0'));
    text.iter().try_fold(0u64, |number, byte| number.checked_mul(10)?.checked_add(digit(byte)?))
}
