//! Writes an operator's call the way vLLM does: `addmm(float32[8], float32[2, 4], 1)`.

use super::{DataType, Input};
use crate::model::json;

pub fn describe(name: &str, args: &[u8]) -> String {
    let arguments: Vec<String> = super::inputs(args).iter().map(argument).collect();
    format!("{}({})", name.replace("aten::", ""), arguments.join(", "))
}

fn argument(input: &Input) -> String {
    match &*input.type_name {
        "" | "ScalarList" | "GenericList" => "None".into(),
        "Scalar" if input.value.is_empty() => "Scalar".into(),
        "Scalar" => python_number(&input.value),
        "TensorList" => {
            let tensors: Vec<String> =
                json::elements(input.shape).map(|shape| tensor("tensor", shape)).collect();
            format!("[{}]", tensors.join(", "))
        }
        other => match DataType::named(other) {
            Some(data_type) => tensor(&data_type.name, input.shape),
            None => tensor(&other.trim_start_matches("c10::").to_lowercase(), input.shape),
        },
    }
}

fn tensor(data_type: &str, shape: &[u8]) -> String {
    format!("{data_type}{}", json::text(shape).replace(',', ", "))
}

/// The profiler prints 17 digits; Python prints the shortest that round-trips.
fn python_number(text: &str) -> String {
    if !text.contains(['.', 'e']) {
        return text.into();
    }
    let Ok(number) = text.parse::<f64>() else {
        return text.into();
    };
    let shortest = format!("{number:?}");
    match shortest
        .split_once('e')
        .and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?)))
    {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => shortest,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn calls_read_as_in_vllm() {
        let args = br#"{"Concrete Inputs":["","[512]","1.","1.0000000000000001e-05","True"],"Input type":["c10::BFloat16","ScalarList","Scalar","Scalar","Scalar"],"Input Dims":[[1,141],[],[],[],[]]}"#;
        assert_eq!(
            super::describe("aten::layer_norm", args),
            "layer_norm(bfloat16[1, 141], None, 1.0, 1e-05, True)"
        );
        assert_eq!(super::describe("mark", b""), "mark()");
    }
}
