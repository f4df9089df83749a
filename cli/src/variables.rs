//! Noticing `CORELOG_*` variables that nothing reads.

use std::env;

use crate::failure::{Failure, Result};
use crate::serve::Settings;
use crate::terminal;

const PREFIX: &str = "CORELOG_";
/// The names beside those of a node's settings.
const OTHERS: [&str; 14] = [
    "SERVER",
    "USER",
    "PASSWORD",
    "PASSWORD_FILE",
    "TOKEN",
    "TOKEN_FILE",
    "TLS_CA",
    "TLS_CERT",
    "TLS_KEY",
    "CONFIG",
    "ROOT_PASSWORD",
    "CLUSTER_SECRET",
    "SECOND_CLUSTER_SECRET",
    "SIM_LOG",
];
/// Kept for describing a record to a child process, which may well run this program.
const RECORD_PREFIX: &str = "RECORD_";
/// The Jaro-Winkler similarity from which a name is suggested.
const SIMILAR: f64 = 0.85;

/// Refuses a variable that is a known one mistyped, since the command would run without that setting. Any other gets
/// only a warning, for it may be a script's own, or one that Kubernetes sets for a service named `corelog`.
pub fn check() -> Result {
    let known: Vec<_> = OTHERS.iter().chain(Settings::KEYS).map(|name| name.to_uppercase()).collect();
    for (variable, _) in env::vars_os().filter(|(_, value)| !value.is_empty()) {
        let variable = variable.to_string_lossy();
        let Some(name) = variable.strip_prefix(PREFIX) else { continue };
        if name.starts_with(RECORD_PREFIX) || known.iter().any(|known| known == name) {
            continue;
        }
        let (fact, name) = (format!("{} is no variable of Corelog", variable.escape_debug()), name.to_uppercase());
        let similarity = |known: &String| strsim::jaro_winkler(&name, known);
        let nearest = |a: &&String, b: &&String| similarity(a).total_cmp(&similarity(b));
        if let Some(meant) = known.iter().filter(|known| is_typo(&name, known)).max_by(nearest) {
            return Err(Failure::Usage(format!("{fact}; did you mean {PREFIX}{meant}? Correct it, or unset it")));
        }
        let similar = known.iter().filter(|known| similarity(known) >= SIMILAR).max_by(nearest);
        let hint = similar.map(|meant| format!("; did you mean {PREFIX}{meant}?")).unwrap_or_default();
        terminal::note(format_args!("warning: {fact}, and is ignored{hint}"));
    }
    Ok(())
}

/// Whether they differ by underscores and one edit, or by two edits in a long name.
fn is_typo(name: &str, known: &str) -> bool {
    let [name, known] = [name, known].map(|it| it.replace('_', ""));
    strsim::damerau_levenshtein(&name, &known) <= if known.len() >= 8 { 2 } else { 1 }
}
