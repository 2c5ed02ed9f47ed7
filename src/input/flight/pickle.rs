//! Reads the opcodes of a pickle that make plain data, and refuses all others. Nothing is run.
//!
//! A pickle can refer to one value many times, or nest without end. So values stay in one flat
//! list and refer to each other by index, and are expanded only on request, within a budget.

use std::collections::HashMap;

use serde_json::{Map, Value};

use crate::error::{Error, Result};
use crate::limits;
use crate::model::Position;

/// A value's place in the list.
pub type Id = usize;

enum Node<'a> {
    None,
    Flag(bool),
    Integer(i64),
    Real(f64),
    Text(&'a [u8]),
    /// A list or a tuple.
    List(Vec<Id>),
    /// Keys and values in turn.
    Dict(Vec<Id>),
}

pub struct Pickle<'a> {
    nodes: Vec<Node<'a>>,
    pub root: Id,
    /// How much may still be expanded, counting each value and each byte of text.
    budget: usize,
}

/// Real dumps expand about tenfold, since they share the texts of their keys.
const EXPANSION: usize = 200;

#[derive(Default)]
struct Machine<'a> {
    rest: &'a [u8],
    nodes: Vec<Node<'a>>,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: HashMap<u64, Id>,
}

type Step<T> = Result<T, &'static str>;
const CUT: &str = "the pickle is cut short; copy it again";
const DAMAGED: &str = "the pickle is damaged; copy it again";
const NOT_DATA: &str =
    "the pickle holds more than plain data, so it is not a dump as PyTorch writes it";

impl<'a> Pickle<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let mut machine = Machine { rest: bytes, ..Machine::default() };
        loop {
            let position = Position::Byte((bytes.len() - machine.rest.len()) as u64);
            if let Some(root) =
                machine.step().map_err(|message| Error::new(message).at(position))?
            {
                return Ok(Self { nodes: machine.nodes, root, budget: bytes.len() * EXPANSION });
            }
        }
    }

    pub fn get(&self, dict: Id, key: &str) -> Option<Id> {
        let Node::Dict(members) = &self.nodes[dict] else { return None };
        let is_key = |id: Id| matches!(self.nodes[id], Node::Text(text) if text == key.as_bytes());
        members.chunks_exact(2).find(|pair| is_key(pair[0])).map(|pair| pair[1])
    }

    pub fn elements(&self, list: Id) -> &[Id] {
        if let Node::List(elements) = &self.nodes[list] { elements } else { &[] }
    }

    /// The value as JSON, without the members whose key is `left_out`.
    pub fn expand(&mut self, id: Id, left_out: &str) -> Result<Value> {
        expand(&self.nodes, id, left_out, 0, &mut self.budget)
            .ok_or_else(|| Error::limit("the pickle nests or repeats its values past the limit"))
    }
}

fn expand(
    nodes: &[Node],
    id: Id,
    left_out: &str,
    depth: usize,
    budget: &mut usize,
) -> Option<Value> {
    // A value takes about so many bytes once it is expanded.
    *budget = budget.checked_sub(16)?;
    if depth > limits::JSON_DEPTH {
        return None;
    }
    Some(match &nodes[id] {
        Node::None => Value::Null,
        Node::Flag(flag) => (*flag).into(),
        Node::Integer(number) => (*number).into(),
        Node::Real(number) => (*number).into(),
        Node::Text(text) => {
            *budget = budget.checked_sub(text.len())?;
            String::from_utf8_lossy(text).into()
        }
        Node::List(elements) => {
            let mut list = Vec::new();
            for &element in elements {
                list.push(expand(nodes, element, left_out, depth + 1, budget)?);
            }
            list.into()
        }
        Node::Dict(members) => {
            let mut object = Map::new();
            for pair in members.chunks_exact(2) {
                let key = match expand(nodes, pair[0], left_out, depth + 1, budget)? {
                    Value::String(text) => text,
                    // No dump has such keys, and their text would double with each level.
                    Value::Array(_) | Value::Object(_) => continue,
                    other => other.to_string(),
                };
                if key != left_out {
                    object.insert(key, expand(nodes, pair[1], left_out, depth + 1, budget)?);
                }
            }
            object.into()
        }
    })
}

impl<'a> Machine<'a> {
    /// Runs one opcode. Returns the result if that was the last.
    fn step(&mut self) -> Step<Option<Id>> {
        match self.take(1)?[0] {
            b'.' => return self.stack.pop().map(Some).ok_or(DAMAGED),
            // The protocol's number, and the length of a frame.
            0x80 => drop(self.take(1)?),
            0x95 => drop(self.take(8)?),
            b'(' => self.marks.push(self.stack.len()),
            b'N' => self.push(Node::None),
            0x88 => self.push(Node::Flag(true)),
            0x89 => self.push(Node::Flag(false)),
            b'K' => self.push_unsigned(1)?,
            b'M' => self.push_unsigned(2)?,
            b'J' => self.push_signed(4)?,
            0x8a => {
                let length = self.unsigned(1)?;
                self.push_signed(length as usize)?;
            }
            b'G' => {
                let bits = self.unsigned(8)?.swap_bytes();
                self.push(Node::Real(f64::from_bits(bits)));
            }
            0x8c => self.push_text(1)?,
            b'X' => self.push_text(4)?,
            b'}' => self.push(Node::Dict(Vec::new())),
            b']' | b')' => self.push(Node::List(Vec::new())),
            opcode @ 0x85..=0x87 => {
                let elements = self.pop_last(usize::from(opcode - 0x84))?;
                self.push(Node::List(elements));
            }
            b't' => {
                let elements = self.pop_to_mark()?;
                self.push(Node::List(elements));
            }
            b'a' => self.pop_last(1).and_then(|values| self.fill(values))?,
            b's' => self.pop_last(2).and_then(|values| self.fill(values))?,
            b'e' | b'u' => self.pop_to_mark().and_then(|values| self.fill(values))?,
            b'q' => self.unsigned(1).and_then(|key| self.remember(key))?,
            b'r' => self.unsigned(4).and_then(|key| self.remember(key))?,
            0x94 => self.remember(self.memo.len() as u64)?,
            b'h' => self.recall(1)?,
            b'j' => self.recall(4)?,
            _ => return Err(NOT_DATA),
        }
        Ok(None)
    }

    fn take(&mut self, length: usize) -> Step<&'a [u8]> {
        self.rest.split_off(..length).ok_or(CUT)
    }

    /// Little-endian, of at most eight bytes.
    fn unsigned(&mut self, length: usize) -> Step<u64> {
        let mut bytes = [0; 8];
        bytes[..length].copy_from_slice(self.take(length)?);
        Ok(u64::from_le_bytes(bytes))
    }

    fn push(&mut self, node: Node<'a>) {
        self.stack.push(self.nodes.len());
        self.nodes.push(node);
    }

    fn push_unsigned(&mut self, length: usize) -> Step<()> {
        let number = self.unsigned(length)?;
        self.push(Node::Integer(number as i64));
        Ok(())
    }

    fn push_signed(&mut self, length: usize) -> Step<()> {
        let bytes = self.take(length)?;
        let is_negative = bytes.last().is_some_and(|&highest| highest >= 0x80);
        let mut extended = [if is_negative { 0xff } else { 0 }; 8];
        // No field that is read has so long a number.
        let Some(low) = extended.get_mut(..length) else {
            self.push(Node::None);
            return Ok(());
        };
        low.copy_from_slice(bytes);
        self.push(Node::Integer(i64::from_le_bytes(extended)));
        Ok(())
    }

    fn push_text(&mut self, length_bytes: usize) -> Step<()> {
        let length = self.unsigned(length_bytes)?;
        let text = self.take(length as usize)?;
        self.push(Node::Text(text));
        Ok(())
    }

    fn pop_last(&mut self, count: usize) -> Step<Vec<Id>> {
        let from = self.stack.len().checked_sub(count).ok_or(DAMAGED)?;
        Ok(self.stack.split_off(from))
    }

    fn pop_to_mark(&mut self) -> Step<Vec<Id>> {
        let mark = self.marks.pop().ok_or(DAMAGED)?;
        self.pop_last(self.stack.len().checked_sub(mark).ok_or(DAMAGED)?)
    }

    fn fill(&mut self, values: Vec<Id>) -> Step<()> {
        match &mut self.nodes[*self.stack.last().ok_or(DAMAGED)?] {
            Node::List(elements) => elements.extend(values),
            Node::Dict(members) if values.len().is_multiple_of(2) => members.extend(values),
            _ => return Err(DAMAGED),
        }
        Ok(())
    }

    fn remember(&mut self, key: u64) -> Step<()> {
        self.memo.insert(key, *self.stack.last().ok_or(DAMAGED)?);
        Ok(())
    }

    fn recall(&mut self, key_bytes: usize) -> Step<()> {
        let key = self.unsigned(key_bytes)?;
        self.stack.push(*self.memo.get(&key).ok_or(DAMAGED)?);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(bytes: &[u8]) -> Result<Value> {
        let mut pickle = Pickle::parse(bytes)?;
        pickle.expand(pickle.root, "")
    }

    #[test]
    fn plain_data_is_read() {
        // Python's `pickle.dumps({"a": [1, -2, 2**40, 1.5], "b": ("a", None, True)}, 2)`.
        let bytes = b"\x80\x02}q\x00(X\x01\x00\x00\x00aq\x01]q\x02(K\x01J\xfe\xff\xff\xff\x8a\x06\x00\x00\x00\x00\x00\x01G?\xf8\x00\x00\x00\x00\x00\x00eX\x01\x00\x00\x00bq\x03h\x01N\x88\x87q\x04u.";
        assert_eq!(
            read(bytes).unwrap(),
            json!({"a": [1, -2, 1u64 << 40, 1.5], "b": ["a", null, true]})
        );
        for length in 0..bytes.len() {
            assert!(read(&bytes[..length]).unwrap_err().to_string().contains("cut short"));
        }
    }

    #[test]
    fn a_call_is_refused_where_it_stands() {
        let error = read(b"\x80\x02cbuiltins\nprint\n)R.").unwrap_err().to_string();
        assert!(error.starts_with("byte 2: the pickle holds more than plain data"), "{error}");
    }

    #[test]
    fn a_list_in_itself_or_doubled_again_and_again_meets_the_limit() {
        let doubling = [&b"\x80\x02N"[..], &b"q\x00h\x00\x86".repeat(60), b"."].concat();
        for bytes in [&b"\x80\x02]q\x00h\x00a."[..], &doubling] {
            assert_eq!(read(bytes).unwrap_err().kind(), crate::ErrorKind::Limit);
        }
    }
}
