//! One measured number, and the target that it is held to.

use serde::{Deserialize, Serialize};

use crate::text::number;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Better {
    Higher,
    Lower,
    Neither,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Figure {
    pub name: String,
    /// Missing for a ratio to nothing. Such a figure misses its target.
    pub value: Option<f64>,
    pub unit: String,
    pub better: Better,
    pub target: Option<f64>,
    pub met: Option<bool>,
}

impl Figure {
    pub fn new(name: impl Into<String>, value: f64, unit: &str, better: Better) -> Self {
        let value = value.is_finite().then_some(value);
        Self { name: name.into(), value, unit: unit.to_owned(), better, target: None, met: None }
    }

    pub fn higher(name: impl Into<String>, value: f64, unit: &str) -> Self {
        Self::new(name, value, unit, Better::Higher)
    }

    pub fn lower(name: impl Into<String>, value: f64, unit: &str) -> Self {
        Self::new(name, value, unit, Better::Lower)
    }

    /// A circumstance, which is neither good nor bad.
    pub fn fact(name: impl Into<String>, value: f64, unit: &str) -> Self {
        Self::new(name, value, unit, Better::Neither)
    }

    /// The least or the most that it should be.
    pub fn target(self, target: f64) -> Self {
        let meets = |value| if self.better == Better::Higher { value >= target } else { value <= target };
        Self { target: Some(target), met: Some(self.value.is_some_and(meets)), ..self }
    }

    pub fn value_text(&self) -> String {
        self.value.map_or_else(|| "-".to_owned(), |value| self.with_unit(value))
    }

    pub fn target_text(&self) -> String {
        let sign = if self.better == Better::Higher { '≥' } else { '≤' };
        self.target.map(|target| format!("{sign} {}", self.with_unit(target))).unwrap_or_default()
    }

    pub fn verdict(&self) -> &'static str {
        self.met.map_or("", |met| if met { "met" } else { "missed" })
    }

    fn with_unit(&self, value: f64) -> String {
        let space = if self.unit.starts_with(char::is_alphabetic) { " " } else { "" };
        format!("{}{space}{}", number(value), self.unit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_a_floor_or_a_ceiling_and_no_number_misses_it() {
        let verdicts = |figure: fn(&'static str, f64, &str) -> Figure| {
            [1.0, 2.0, 3.0, f64::INFINITY, f64::NAN].map(|value| figure("", value, "×").target(2.0).verdict())
        };
        assert_eq!(verdicts(Figure::higher), ["missed", "met", "met", "missed", "missed"]);
        assert_eq!(verdicts(Figure::lower), ["met", "met", "missed", "missed", "missed"]);
    }
}
