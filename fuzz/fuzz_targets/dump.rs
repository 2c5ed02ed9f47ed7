#![no_main]

// Two ranks have the same dump, so that their calls are compared.
libfuzzer_sys::fuzz_target!(|data: &[u8]| tracebraid::fuzz::diagnose(&[
    ("rank_0", data),
    ("rank_1", data)
]));
