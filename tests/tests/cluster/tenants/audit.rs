//! The audit log's lines about changes.

use corelog_protocol::Offset;
use corelog_protocol::messages::{CreateStream, DeleteTopic, Trim};
use corelog_tests::{name, one, privileges, secs, take_audit_lines};

use super::fixture::*;

fn changes() -> Vec<String> {
    take_audit_lines().into_iter().filter(|line| !line.starts_with("logged in")).collect()
}

#[test]
fn each_change_gets_one_line_with_who_what_and_the_outcome() {
    let world = with_topics(1, &[2, 1, 1]);
    assert!(changes()[0].starts_with(r#"change user="(a node)" operation=SeedRoot"#));
    world.add_user("ada", &["manage topic:orders"]);
    world.add_token("ada", "laptop", secs(60));
    let mut ada = at_leader(&world, "ada", "orders", 0);
    world.ask_on(&mut ada, Trim { partitions: one(world.placement("orders", 0).group, Offset(0)) }).unwrap();
    for topic in ["wages", "orders", "orders"] {
        _ = world.run(ada.call(DeleteTopic { write: world.write_id(), name: name(topic) }));
    }
    let expected = [
        ("root", "CreateUser", "user ada".to_owned(), "done"),
        ("root", "GrantAccess", format!("user ada: {}", privileges(&["manage topic:orders"])[0]), "done"),
        ("root", "CreateToken", "token laptop of user ada".to_owned(), "done"),
        ("ada", "Trim", format!("topic {}: 1 partitions", name("orders")), "done"),
        ("ada", "DeleteTopic", format!("topic {}", name("wages")), "Denied"),
        ("ada", "DeleteTopic", format!("topic {}", name("orders")), "done"),
        ("ada", "DeleteTopic", format!("topic {}", name("orders")), "TopicNotFound"),
    ];
    let line = |(user, operation, what, outcome)| {
        format!("change user={user:?} operation={operation} what={what:?} outcome={outcome:?}")
    };
    assert_eq!(changes(), expected.map(line));
}

#[test]
fn a_flood_of_refusals_is_counted_and_their_names_are_cut_short() {
    let world = with_topics(2, &[1]);
    world.add_user("ada", &[]);
    let mut ada = world.wire_as("ada", 1, 0);
    changes();
    for _ in 0..100 {
        world.run(ada.call(CreateStream { write: world.write_id(), name: "x".repeat(10_000) })).unwrap_err();
    }
    world.run_for(secs(2));
    let lines = changes();
    assert_eq!((lines.len(), lines[20].as_str()), (21, "more changes were refused count=80"));
    assert!(lines[0].len() < 2200);
}

#[test]
fn a_long_grant_is_logged_whole() {
    let world = with_topics(3, &[1]);
    world.add_user("ada", &[]);
    changes();
    let mut grants: Vec<_> = (0..30).map(|number| format!("consume topic:{number:0>200}")).collect();
    grants.push("manage cluster".into());
    let grants: Vec<_> = grants.iter().map(String::as_str).collect();
    world.grant("ada", &grants);

    let lines = changes();
    for privilege in privileges(&grants) {
        assert!(lines.iter().any(|line| line.contains(&privilege.to_string())), "{privilege} is in no line");
    }
    assert!(lines.iter().all(|line| line.len() < 2200 && line.contains("operation=GrantAccess")));
}
