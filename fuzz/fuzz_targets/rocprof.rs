#![no_main]

// The content decides between the CSV and the JSON reader.
libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    tracebraid::fuzz::exercise(&[("1_kernel_trace.csv", data)], data.len() as u8);
});
