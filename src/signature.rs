//! Takes a kernel's C++ signature apart, so that it can be shown and sorted by its function.
//!
//! ```text
//! std::enable_if<((8)>(0)), void>::type vllm::rms_norm_kernel<c10::Half, 8>(c10::Half*, int)
//! `------------ return type ---------'  `---- function -----'`- template -'`- parameters --'
//! ```

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use cpp_demangle::Symbol;

/// Longer names are left as they are, which bounds the work on each.
const LONGEST: usize = 16 << 10;

/// Functions whose name says nothing, since their template argument is the real kernel.
const WRAPPERS: [&str; 5] = ["CppNode", "kernel", "Kernel", "Kernel2", "device_kernel"];
/// Functions that many operators share, so that the operator is named only in the template.
const FAMILIES: [&str; 3] = ["elementwise_kernel", "reduce_kernel", "multi_tensor_apply_kernel"];
/// A word of a template that starts with one of these says nothing about what the kernel does.
const FILLERS: [&str; 22] = [
    "native",
    "detail",
    "cutlass",
    "kernel",
    "unsigned",
    "double",
    "BFloat16",
    "bfloat16",
    "gpu_",
    "Tensor",
    "operator",
    "lambda",
    "binary_internal",
    "BinaryFunctor",
    "AUnaryFunctor",
    "BUnaryFunctor",
    "ReduceOp",
    "func_wrapper",
    "enable_",
    "memory",
    "Offset",
    "Trivial",
];

pub struct Signature {
    /// With its namespaces.
    pub function: String,
    /// With its brackets; empty if there is none.
    pub template: String,
}

impl Signature {
    /// `None` for any other name, such as `Memcpy DtoD (Device -> Device)` or `train.py(40): step`.
    pub fn of(name: &str) -> Option<Self> {
        if name.len() > LONGEST {
            return None;
        }
        let text =
            demangled(name).replace("(anonymous namespace)::", "").replace("<unnamed>::", "");
        let mut found = Self { function: String::new(), template: String::new() };
        let mut angles = 0usize;
        let mut parentheses = 0usize;
        let mut parameters = "";
        for (at, letter) in text.char_indices() {
            if angles > 0 {
                found.template.push(letter);
                match letter {
                    '(' => parentheses += 1,
                    ')' => parentheses = parentheses.saturating_sub(1),
                    // Inside parentheses these compare numbers.
                    '<' if parentheses == 0 => angles += 1,
                    '>' if parentheses == 0 => angles -= 1,
                    _ => {}
                }
                continue;
            }
            match letter {
                '(' => {
                    parameters = &text[at..];
                    break;
                }
                '<' => (angles, found.template) = (1, "<".into()),
                ' ' | '*' | '&' => {
                    found = Self { function: String::new(), template: String::new() }
                }
                ':' | '_' => found.function.push(letter),
                _ if letter.is_ascii_alphanumeric() => found.function.push(letter),
                _ => return None,
            }
        }
        let has_types = parameters.ends_with(')') && parameters.contains(['*', ':', ',', '<']);
        // An annotation such as `layer<3>` is no template.
        let is_template =
            !found.template.is_empty() && (found.function.contains("::") || !parameters.is_empty());
        let is_cpp =
            text.starts_with("void ") || is_template || has_types || name.starts_with("_Z");
        (is_cpp && !found.function.is_empty()).then_some(found)
    }

    fn own_name(&self) -> &str {
        self.function.rsplit(':').next().unwrap_or_default()
    }

    pub fn is_wrapper(&self) -> bool {
        WRAPPERS.contains(&self.own_name())
    }

    /// All but its return type and its parameters.
    pub fn with_template(&self) -> String {
        format!("{}{}", self.function, self.template)
    }

    fn template_words(&self) -> impl Iterator<Item = &str> {
        self.template
            .split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_')
            .filter(|word| !word.is_empty())
    }

    fn short(&self) -> String {
        let function = self.function.trim_start_matches("at::native::");
        let is_generic =
            self.is_wrapper() || FAMILIES.iter().any(|family| function.ends_with(family));
        let is_filler =
            |word: &str| word.len() < 30 && FILLERS.iter().any(|filler| word.starts_with(filler));
        let is_namespace = |word: &str| self.template.contains(&format!("{word}::"));
        match self
            .template_words()
            .find(|word| word.len() > 5 && !is_filler(word) && !is_namespace(word))
        {
            Some(word) if is_generic => format!("{function}<{word}>"),
            _ => function.into(),
        }
    }
}

fn demangled(name: &str) -> Cow<'_, str> {
    // ROCm adds these.
    let name = name.trim_end_matches(" [clone .kd]").trim_end_matches(".kd");
    if name.starts_with("_Z")
        && let Ok(symbol) = Symbol::new(name)
    {
        let mut text = Bounded(String::new());
        if symbol.structured_demangle(&mut text, &Default::default()).is_ok() {
            return text.0.into();
        }
    }
    name.into()
}

/// A mangled name can refer to its own parts, and so double with each few bytes.
struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        if self.0.len() > LONGEST { Err(std::fmt::Error) } else { Ok(()) }
    }
}

/// A signature's function, and any other name as it is.
pub fn short_name(name: &str) -> Cow<'_, str> {
    // pybind11 gives all its functions one owner, whose name only spells out the compiler's ABI.
    if let Some((method, _)) = name.split_once(" of pybind11_builtins.pybind11_detail_") {
        return format!("{method}>").into();
    }
    Signature::of(name).map_or(name.into(), |signature| signature.short().into())
}

/// The same for names that are shown together. Where several have one function, each gets the first
/// word of its template that the others lack.
pub fn short_names(names: &[&str]) -> Vec<String> {
    let distinct: HashSet<&str> = names.iter().copied().collect();
    let mut by_short: HashMap<String, Vec<(&str, Signature)>> = HashMap::new();
    for name in distinct {
        if let Some(signature) = Signature::of(name) {
            by_short.entry(signature.short()).or_default().push((name, signature));
        }
    }
    let mut shown: HashMap<&str, String> = HashMap::new();
    for (short, alike) in &by_short {
        let mut users: HashMap<&str, usize> = HashMap::new();
        for (_, signature) in alike {
            for word in signature.template_words().collect::<HashSet<_>>() {
                *users.entry(word).or_default() += 1;
            }
        }
        for (name, signature) in alike {
            let own_word =
                signature.template_words().find(|word| alike.len() > 1 && users[word] == 1);
            shown.insert(name, own_word.map_or(short.clone(), |word| format!("{short} [{word}]")));
        }
    }
    names.iter().map(|&name| shown.get(name).cloned().unwrap_or_else(|| name.into())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_is_cut_to_its_function() {
        for (name, short) in [
            (
                "std::enable_if<(((8)>(0)))&&vllm::_typeConvert<c10::BFloat16>::exists, void>::type vllm::fused_add_rms_norm_kernel<c10::BFloat16, 8>(c10::BFloat16*, long)",
                "vllm::fused_add_rms_norm_kernel",
            ),
            (
                "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float> >(int)",
                "vectorized_elementwise_kernel<CUDAFunctor_add>",
            ),
            (
                "void (anonymous namespace)::softmax_warp_forward<float, 10>(float*, int)",
                "softmax_warp_forward",
            ),
            ("ncclDevKernel_Generic(ncclDevComm*, channelMasks)", "ncclDevKernel_Generic"),
            (
                "torch::autograd::CppNode<fbgemm_gpu::SplitLookup>",
                "torch::autograd::CppNode<SplitLookup>",
            ),
            ("_ZN4vllm4siluIfEEvPT_i.kd", "vllm::silu"),
        ] {
            assert_eq!(short_name(name), short);
        }
    }

    #[test]
    fn a_function_of_pybind11_loses_its_owner() {
        let owner = "pybind11_builtins.pybind11_detail_function_record_v1_system_libstdcpp";
        let name = format!("<built-in method write_record of {owner} object at 0x7f10>");
        assert_eq!(short_name(&name), "<built-in method write_record>");
    }

    #[test]
    fn other_names_stay() {
        for name in [
            "Memcpy DtoD (Device -> Device)",
            "train.py(40): step",
            "<built-in function sleep>",
            "aten::mm",
            "layer<3>",
            "jit(f)",
            "FSDP::pre_forward (a, b)",
            "enumerate(DataLoader)#_Iter.__next__",
            "execute_context_1(8)_generation_0(0)",
        ] {
            assert_eq!(short_name(name), name);
        }
    }

    #[test]
    fn kernels_of_one_function_are_told_apart() {
        assert_eq!(
            short_names(&["void f<float, 4>(int)", "void f<half, 4>(int)", "g"]),
            ["f [float]", "f [half]", "g"]
        );
    }
}
