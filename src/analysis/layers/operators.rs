//! Writes an operator's call the way vLLM does: `addmm(float32[8], float32[2, 4], 1)`.

use crate::model::json;

pub fn describe(name: &str, args: &[u8]) -> String {
    let list = |key| json::elements(json::get(args, key).unwrap_or_default());
    let mut values = list("Concrete Inputs");
    let argument = |(dtype, shape): (&[u8], &[u8])| {
        let value = values.next().map(json::text).unwrap_or_default();
        match &*json::text(dtype) {
            "" | "ScalarList" | "GenericList" => "None".into(),
            "Scalar" if value.is_empty() => "Scalar".into(),
            "Scalar" => python_number(&value),
            "TensorList" => format!(
                "[{}]",
                json::elements(shape)
                    .map(|shape| tensor("tensor", shape))
                    .collect::<Vec<_>>()
                    .join(", ")
            ),
            dtype => tensor(&torch_dtype(dtype), shape),
        }
    };
    let arguments: Vec<String> = list("Input type").zip(list("Input Dims")).map(argument).collect();
    format!("{}({})", name.replace("aten::", ""), arguments.join(", "))
}

fn tensor(dtype: &str, shape: &[u8]) -> String {
    format!("{dtype}{}", json::text(shape).replace(',', ", "))
}

fn torch_dtype(cpp_name: &str) -> String {
    match cpp_name {
        "float" => "float32",
        "double" => "float64",
        "c10::Half" => "float16",
        "int" => "int32",
        "long int" | "long" => "int64",
        "short int" | "short" => "int16",
        "signed char" => "int8",
        "unsigned char" => "uint8",
        other => return other.trim_start_matches("c10::").to_lowercase(),
    }
    .into()
}

/// The profiler prints 17 digits; Python prints the shortest that round-trips.
fn python_number(text: &str) -> String {
    let Some(number) = text.parse::<f64>().ok().filter(|_| text.contains(['.', 'e'])) else {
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
