#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    (corelog_parsers::PEER_MESSAGES.check)(input);
});
