use super::*;

pub fn given(pairs: &[(&str, &str)]) -> Settings {
    let mut settings = Settings::default();
    pairs.iter().for_each(|(key, text)| settings.set(key, text).unwrap());
    settings
}

#[test]
fn a_higher_source_wins_and_a_lower_one_fills_its_gaps() {
    let flags = given(&[("shards", "1"), ("join", "a:1")]);
    let file = given(&[("shards", "3"), ("rack", "r3"), ("bootstrap", "1=a:1")]);
    assert_eq!(flags.over(file), given(&[("shards", "1"), ("join", "a:1"), ("rack", "r3")]));
}

#[test]
fn a_wrong_variable_is_named_and_an_empty_one_is_unset() {
    let with = |value: &str| Settings::from_variables(|name| (name == "CORELOG_NODE_ID").then(|| value.into()));
    assert_eq!(with("7"), Ok(given(&[("node_id", "7")])));
    assert_eq!(with(""), Ok(Settings::default()));
    assert!(with("one").unwrap_err().starts_with("CORELOG_NODE_ID=\"one\": expected"));
}

#[test]
fn a_secret_and_its_file_are_one_setting() {
    let variable = || Settings::from_variables(|name| (name == "CORELOG_ROOT_PASSWORD").then(|| "hunter22".into()));
    let file = || given(&[("root_password_file", "root")]);
    assert_eq!(file().over(variable().unwrap()), file());
    assert_eq!(Ok(variable().unwrap().over(file())), variable());
    assert!(!format!("{:?}", variable()).contains("hunter22"));
}

#[test]
fn founders_need_distinct_ids_and_reachable_addresses() {
    assert_eq!(founders("2=b:1, 1=a:1"), founders("1=a:1,2=b:1"));
    for (text, cause) in [
        ("a:1", "ID=HOST:PORT"),
        ("1=a:1,1=b:1", "repeats"),
        ("1=a:1,2=a:1", "repeats"),
        ("1=0.0.0.0:7401", "nobody can connect"),
    ] {
        assert!(founders(text).unwrap_err().contains(cause), "{text}");
    }
}

#[test]
fn a_size_without_its_unit_is_refused() {
    for parser in [memory, disk_size, file_size, move_rate] {
        assert!(parser("512").unwrap_err().contains("unit"));
    }
}

#[test]
fn a_wrong_choice_lists_the_right_ones() {
    assert_eq!(choice(" JSON"), Ok(logging::Format::Json));
    assert_eq!(choice::<Runtime>("tokio").unwrap_err(), "expected monoio or glommio");
}
