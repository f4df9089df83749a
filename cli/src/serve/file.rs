//! The TOML file of settings.

use std::path::Path;

use toml::de::{DeTable, DeValue};

use super::settings::Settings;
use crate::text_file;

pub fn read(path: &Path) -> Result<Settings, String> {
    parse(&text_file::read(path)?).map_err(|error| format!("{}, {error}", path.display()))
}

fn parse(text: &str) -> Result<Settings, String> {
    let at = |position: usize, error: String| {
        let line = 1 + text.bytes().take(position).filter(|byte| *byte == b'\n').count();
        format!("line {line}: {error}")
    };
    let table = DeTable::parse(text)
        .map_err(|error| at(error.span().map_or(0, |span| span.start), error.message().to_owned()))?;
    let mut entries: Vec<_> = table.get_ref().iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);

    let mut settings = Settings::default();
    for (key, value) in entries {
        set(&mut settings, key.get_ref(), value.get_ref()).map_err(|error| at(key.span().start, error))?;
    }
    Ok(settings)
}

fn set(settings: &mut Settings, key: &str, value: &DeValue<'_>) -> Result<(), String> {
    if !Settings::KEYS.contains(&key) {
        return Err(match value {
            DeValue::Table(_) => format!("there is no section {key:?}; put every key at the top of the file"),
            _ => format!("unknown key {key:?}; the nearest is `{}`", nearest(key)),
        });
    }
    let text = match value {
        DeValue::Array(items) if key == "bootstrap" => {
            items.iter().map(|item| scalar(item.get_ref())).collect::<Result<Vec<_>, _>>().map(|items| items.join(","))
        }
        _ => scalar(value),
    };
    text.and_then(|text| settings.set(key, &text)).map_err(|error| format!("`{key}`: {error}"))
}

/// A value as it would be written on the command line.
fn scalar(value: &DeValue<'_>) -> Result<String, String> {
    match value {
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Boolean(truth) => Ok(truth.to_string()),
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
            .map(|number| number.to_string())
            .map_err(|error| error.to_string()),
        other => {
            Err(format!("expected text in quotes, a whole number, true or false, and found: {}", other.type_str()))
        }
    }
}

fn nearest(key: &str) -> &'static str {
    let likeness = |known: &str| strsim::jaro_winkler(&key.to_lowercase(), known);
    Settings::KEYS.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).expect("there are settings")
}

#[cfg(test)]
mod tests {
    use super::super::settings::tests::given;
    use super::*;

    #[test]
    fn a_file_saved_on_windows_is_read() {
        let text =
            "\u{feff}shards = 2\r\nno_pin = true\r\nmemory = \"1.5 GB\"\r\nbootstrap = [\"1=a:1\", \"2=b:1\"]\r\n";
        let expected = [("shards", "2"), ("no_pin", "true"), ("memory", "1500MB"), ("bootstrap", "1=a:1,2=b:1")];
        assert_eq!(parse(text), Ok(given(&expected)));
    }

    const SHIPPED: &str = include_str!("../../../deploy/corelog.toml");

    /// The settings of the shipped file, in force or commented out, each with whether it is called an example.
    fn shipped_settings() -> Vec<(&'static str, bool)> {
        let lines: Vec<_> = SHIPPED.lines().collect();
        let settings = lines.windows(2).filter(|pair| !pair[1].starts_with("# ") && pair[1].contains(" = "));
        settings.map(|pair| (pair[1].trim_start_matches('#'), pair[0].ends_with("An example:"))).collect()
    }

    #[test]
    fn the_shipped_file_and_the_manual_have_every_key() {
        let (shipped, manual) = (shipped_settings(), include_str!("../../../docs/guide/configuration.md"));
        for key in Settings::KEYS {
            assert!(shipped.iter().any(|(line, _)| line.starts_with(&format!("{key} = "))), "corelog.toml lacks {key}");
            assert!(manual.contains(&format!("\n| `{key}` |")), "configuration.md lacks {key}");
        }
    }

    #[test]
    fn the_shipped_file_shows_valid_examples_and_the_true_defaults() {
        let planned = |settings| super::super::resolved::tests::planned(settings).unwrap().to_string();
        for (line, example) in shipped_settings() {
            let uncommented = parse(line).unwrap().over(parse(SHIPPED).unwrap());
            assert!(example || planned(uncommented) == planned(parse(SHIPPED).unwrap()), "not the default: {line}");
        }
    }

    #[test]
    fn a_mistyped_key_names_its_line_and_the_nearest_key() {
        assert_eq!(
            parse("# one\nshards = 1\ndata-dir = 'x'").unwrap_err(),
            "line 3: unknown key \"data-dir\"; the nearest is `data_dir`"
        );
        assert!(parse("shrads = 1").unwrap_err().ends_with("`shards`"));
    }

    #[test]
    fn every_other_mistake_names_its_line() {
        for (text, start) in [
            ("\nshards = 0", "line 2: `shards`: expected a number from 1"),
            ("\nshards = 1.5", "line 2: `shards`: expected text"),
            ("\n[node]\nshards = 1", "line 2: there is no section"),
            ("shards = 1\nshards = 2", "line 2: duplicate key"),
            ("\n\nrack = east", "line 3: "),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.starts_with(start), "{error}");
        }
    }
}
