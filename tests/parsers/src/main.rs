//! Writes each target's seeds into its folder of a fuzzing corpus.

use std::path::PathBuf;
use std::{env, fs, io};

use corelog_parsers::{BATCHES, FRAMES, KAFKA_REQUESTS, PEER_MESSAGES, STORE_FILES};

fn main() -> io::Result<()> {
    let corpus = env::args_os().nth(1).ok_or_else(|| io::Error::other("usage: corelog-parsers CORPUS_DIR"))?;
    for target in [FRAMES, BATCHES, KAFKA_REQUESTS, PEER_MESSAGES, STORE_FILES] {
        let folder = PathBuf::from(&corpus).join(target.name);
        fs::create_dir_all(&folder)?;
        for (number, seed) in (target.seeds)().into_iter().enumerate() {
            fs::write(folder.join(format!("seed-{number}")), seed)?;
        }
    }
    Ok(())
}
