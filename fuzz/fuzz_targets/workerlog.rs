#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (first, second) = data.split_at(data.len() / 2);
    let files = [("workerlog.0", first), ("workerlog.1", second)];
    tracebraid::fuzz::exercise(&files, data.len() as u8);
});
