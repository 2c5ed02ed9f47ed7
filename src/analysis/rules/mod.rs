//! Sorts GPU work into categories by name. Users keep rule files, so this is a stored format.

use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{Error, InFile, Result};
use crate::input;
use crate::model::{self, Position};
use crate::signature::Signature;

const PRESETS: [(&str, &str); 2] =
    [("default", include_str!("default.toml")), ("moe-decode", include_str!("moe-decode.toml"))];
const FILE_VERSION: u32 = 1;
pub const FALLBACK: &str = "other";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    #[default]
    Compute,
    Communication,
    Copy,
}

impl From<model::Role> for Role {
    fn from(role: model::Role) -> Self {
        match role {
            model::Role::Communication => Self::Communication,
            model::Role::Copy => Self::Copy,
            _ => Self::Compute,
        }
    }
}

/// Ordered rules; the first that matches a name wins. What none matches is `other`, and compute.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rules {
    /// The version of this format; 1 if left out.
    version: Option<u32>,
    #[serde(rename = "rule")]
    rules: Vec<Rule>,
    /// A C++ kernel is judged by its function, then by its template, and never by its parameters.
    /// Only the default preset does so, since a rule file matches whole names.
    #[serde(skip)]
    by_function: bool,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Rule {
    /// The category. Several rules may share one.
    name: String,
    /// The rule matches a name that contains any of these, in any letter case.
    #[serde(default)]
    patterns: Vec<String>,
    /// It also matches all that tracebraid itself takes to have this rule's role.
    #[serde(default)]
    built_in: bool,
    /// It does not match a name that contains any of these.
    #[serde(default)]
    unless: Vec<String>,
    #[serde(default)]
    role: Role,
}

impl Default for Rules {
    fn default() -> Self {
        Self::preset("default").expect("it is a preset")
    }
}

impl Rules {
    /// `default` or `moe-decode`.
    pub fn preset(name: &str) -> Option<Self> {
        let (name, text) = PRESETS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name))?;
        Some(Self {
            by_function: *name == "default",
            ..Self::parse(text).expect("the presets are valid")
        })
    }

    pub(crate) fn preset_names() -> String {
        PRESETS.map(|(name, _)| name).join(", ")
    }

    /// Reads a rule file.
    ///
    /// # Errors
    ///
    /// If it cannot be read, or is not valid.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        Self::parse(&input::read_small_text(path.as_ref())?).in_file(path.as_ref())
    }

    /// Takes the text of a rule file.
    ///
    /// # Errors
    ///
    /// If it is not valid.
    pub fn parse(text: &str) -> Result<Self> {
        let mut file: Self = toml::from_str(text).map_err(|error| {
            let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
            Error::new(error.message())
                .at(Position::Line(1 + memchr::memchr_iter(b'\n', before).count() as u64))
        })?;
        if let Some(version) = file.version.filter(|&version| version != FILE_VERSION) {
            return Err(Error::new(format!(
                "the file has version {version}, but this tracebraid reads version {FILE_VERSION}"
            )));
        }
        for rule in &mut file.rules {
            if rule.name.is_empty() || (rule.patterns.is_empty() && !rule.built_in) {
                return Err(Error::new(format!(
                    "rule {:?} needs a name and at least one pattern",
                    rule.name
                )));
            }
            for pattern in rule.patterns.iter_mut().chain(&mut rule.unless) {
                *pattern = pattern.to_lowercase();
            }
        }
        Ok(file)
    }

    /// The category and the role of GPU work, given its name and the role that the IR has for it.
    pub(crate) fn classify(&self, name: &str, known_role: model::Role) -> (&str, Role) {
        let found = match self.by_function.then(|| Signature::of(name)).flatten() {
            Some(signature) if signature.is_wrapper() => {
                self.first_match(&signature.with_template(), known_role)
            }
            Some(signature) => (self.first_match(&signature.function, known_role)).or_else(|| {
                self.first_match(&without_element_types(&signature.with_template()), known_role)
            }),
            None => self.first_match(name, known_role),
        };
        found.unwrap_or((FALLBACK, Role::Compute))
    }

    fn first_match(&self, name: &str, known_role: model::Role) -> Option<(&str, Role)> {
        let name = name.to_lowercase();
        let contains_any =
            |patterns: &[String]| patterns.iter().any(|pattern| name.contains(pattern));
        for rule in &self.rules {
            let has_its_role = rule.built_in && rule.role == known_role.into();
            if (has_its_role || contains_any(&rule.patterns)) && !contains_any(&rule.unless) {
                return Some((&rule.name, rule.role));
            }
        }
        None
    }
}

/// Many kernels use CUTLASS's number types, such as `cutlass::half_t`, and multiply no matrices.
fn without_element_types(name: &str) -> String {
    name.replace("cutlass::bfloat", "").replace("cutlass::half", "").replace("cutlass::float", "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_sorts_kernels_of_both_vendors() {
        let rules = Rules::default();
        for (name, category) in [
            ("void flash::flash_fwd_splitkv_combine_kernel<cutlass::bfloat16_t>", "attention"),
            ("_ZN7ck_tile6kentryILi2ENS_38FmhaBatchPrefillWithPagedKVCache", "attention"),
            ("Cijk_Alik_Bljk_BBS_BH_Bias_HA_S_SAV_UserArgs_MT128x256x32", "gemm"),
            ("sm80_xmma_fprop_implicit_gemm_indexed_tf32f32", "convolution"),
            ("void cudnn::bn_bw_1C11_kernel_new<float>", "norm"),
            (
                "std::enable_if<vllm::_typeConvert<c10::BFloat16>::exists>::type vllm::fused_add_rms_norm_kernel",
                "norm",
            ),
            ("_matmul_ogs_NNT_bf16xbf16xmxfp4_16x128x256x1", "moe"),
            ("void at::native::elementwise_kernel<128, 2, direct_copy_kernel_cuda>", "elementwise"),
            ("mystery", "other"),
        ] {
            assert_eq!(rules.classify(name, model::Role::Plain).0, category, "{name}");
        }
    }

    #[test]
    fn unless_holds_back_only_its_own_rule() {
        let rules = Rules::preset("moe-decode").unwrap();
        assert_eq!(rules.classify("tiny_n_gemm", model::Role::Plain).0, "router_tiny_gemm");
        assert_eq!(rules.classify("NVJET_tiny", model::Role::Plain).0, "bf16_gemm");
    }

    #[test]
    fn a_mistake_is_reported_with_its_line() {
        let error = Rules::parse("[[rule]]\nname = \"a\"\npattern = [\"b\"]\n").unwrap_err();
        assert!(error.to_string().starts_with("line 3: unknown field `pattern`"), "{error}");
    }
}
