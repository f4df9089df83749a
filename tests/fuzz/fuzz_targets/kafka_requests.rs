#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    (corelog_parsers::KAFKA_REQUESTS.check)(input);
});
