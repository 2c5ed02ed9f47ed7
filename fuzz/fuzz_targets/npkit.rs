#![no_main]

// Whole records go to the event files, and the bytes left over make the clock files.
libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (events, rest) = data.split_at(data.len() / 32 * 32);
    let (first, second) = events.split_at(events.len() / 2);
    let mut numbers = rest.split(|&byte| byte == b' ').skip(1);
    let files = [
        ("gpu_events_rank_0_buf_0", first),
        ("gpu_events_rank_0_buf_1", second),
        ("cpu_events_rank_0_channel_0", second),
        ("gpu_events_rank_1_buf_0", data),
        ("gpu_clock_rate_rank_0", numbers.next().unwrap_or(b"1755000")),
        ("gpu_clock_rate_rank_1", b"100000.000000"),
        ("cpu_clock_period_num_rank_0", numbers.next().unwrap_or(b"1")),
        ("cpu_clock_period_den_rank_0", numbers.next().unwrap_or(b"1000000000")),
    ];
    tracebraid::fuzz::exercise(&files, data.len() as u8);
});
