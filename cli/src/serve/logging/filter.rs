//! Which lines are logged: a level, and other levels for some modules.

use std::fmt;
use std::str::FromStr;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;

const LEVELS: &str = "off, error, warn, info, debug or trace";

/// The value of `--log`, such as `info,corelog_shard::raft=debug`. The longest matching module decides.
#[derive(Clone, Debug, PartialEq)]
pub struct Filter(pub(super) Targets);

impl From<LevelFilter> for Filter {
    fn from(level: LevelFilter) -> Self {
        Self(Targets::new().with_default(level))
    }
}

/// The parser of `Targets` would take a misspelt level for a module, and silently log nothing.
impl FromStr for Filter {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // `LevelFilter` takes an empty text for `error`.
        let parse = |level: &str| level.trim().parse::<LevelFilter>().ok().filter(|_| !level.trim().is_empty());
        if let Ok(level) = text.trim().parse::<LevelFilter>() {
            return Ok(level.into());
        }
        let mut targets = Targets::new().with_default(LevelFilter::INFO);
        for part in text.split(',').map(str::trim) {
            let (module, level) = part.split_once('=').map_or((None, part), |(module, level)| (Some(module), level));
            let level =
                parse(level).ok_or_else(|| format!("expected {LEVELS}, alone or after `MODULE=`, not `{part}`"))?;
            targets = match module.map(str::trim) {
                None => targets.with_default(level),
                Some(module) if is_module(module) => targets.with_target(module, level),
                Some(module) => return Err(format!("expected a module such as corelog_shard::raft, not `{module}`")),
            };
        }
        Ok(Self(targets))
    }
}

/// The targets that exist for the simulator, `branch` and `applied`, are not modules.
fn is_module(name: &str) -> bool {
    name.starts_with("corelog") && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | ':'))
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0.default_level().unwrap_or(LevelFilter::OFF))?;
        self.0.iter().try_for_each(|(module, level)| write!(f, ",{module}={level}"))
    }
}
