//! What PyTorch says in the name of an NVTX or ROCTx range.

use super::Class;
use crate::model::ArgWriter;

/// `emit_nvtx` writes `aten::add, seq = 7, op_id = 9, sizes = [[2, 3], []], input_op_ids = [(4,0)]`.
#[derive(Debug, Default, PartialEq)]
pub struct Range<'a> {
    pub name: &'a str,
    sequence: Option<i64>,
    id: Option<i64>,
    /// As JSON.
    shapes: Option<String>,
}

impl<'a> Range<'a> {
    pub fn parse(text: &'a str) -> Self {
        let mut range = Self { name: text, ..Self::default() };
        // Each value is cut off the end, so that a name may itself hold commas and equals signs.
        while let Some(equals) = memchr::memrchr(b'=', range.name.as_bytes())
            && let Some(comma) = memchr::memrchr(b',', &range.name.as_bytes()[..equals])
        {
            let value = range.name[equals + 1..].trim_ascii();
            match range.name[comma + 1..equals].trim_ascii() {
                "seq" => range.sequence = value.parse().ok(),
                "op_id" => range.id = value.parse().ok(),
                "sizes" => range.shapes = shapes_as_json(value),
                "input_op_ids" | "stashed seq" => {}
                _ => break,
            }
            range.name = &range.name[..comma];
        }
        range
    }

    /// `record_function` makes ranges that look like operators, so mostly the name has to tell.
    /// An operator's namespace is in lower case, unlike that of `FSDP::pre_forward`.
    pub fn class(&self) -> Class {
        let is_lower_case = |namespace: &str| {
            namespace.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        };
        let is_torchs = self.id.is_some() || self.name.starts_with("aten::");
        let has_namespace =
            self.name.split_once("::").is_some_and(|(first, _)| is_lower_case(first));
        let is_operator = self.sequence.is_some_and(|sequence| sequence >= 0)
            || (is_torchs && (has_namespace || self.name == "record_param_comms"));
        if is_operator { Class::OPERATOR } else { Class::ANNOTATION }
    }

    pub fn write<'w>(&self, args: ArgWriter<'w>) -> ArgWriter<'w> {
        args.number("Sequence number", self.sequence)
            .number("op_id", self.id)
            .json("Input Dims", self.shapes.as_deref())
    }
}

fn shapes_as_json(list: &str) -> Option<String> {
    let has_only_sizes = list.bytes().all(|byte| b"[], 0123456789".contains(&byte));
    let is_json =
        has_only_sizes && serde_json::from_str::<Vec<serde::de::IgnoredAny>>(list).is_ok();
    let is_shallow = !list.contains("[[[[");
    (is_json && is_shallow).then(|| list.replace(' ', ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn torchs_suffixes_are_cut_off_a_name() {
        let text =
            "aten::add, seq = 7, op_id = 9, sizes = [[2, 3], []], input_op_ids = [(4,0), (0,-1)]";
        let shapes = Some("[[2,3],[]]".into());
        assert_eq!(
            Range::parse(text),
            Range { name: "aten::add", sequence: Some(7), id: Some(9), shapes }
        );
        assert_eq!(Range::parse("batch, size = 4, op_id = 1").name, "batch, size = 4");
        assert_eq!(Range::parse("x, sizes = [[1], [").shapes, None);
    }

    #[test]
    fn operators_are_told_from_annotations() {
        for (text, is_operator) in [
            ("aten::mm", true),
            ("flash_attn::_flash_attn_forward, op_id = 3", true),
            ("FlashAttnFunc, seq = 4, op_id = 3", true),
            ("FSDP::pre_forward (blocks.3), op_id = 3", false),
            ("nccl:all_to_all, op_id = 3", false),
            ("solver::assemble", false),
        ] {
            assert_eq!(Range::parse(text).class() == Class::OPERATOR, is_operator, "{text}");
        }
    }
}
