//! When tokens expire.

use corelog_protocol::ErrorCode;
use corelog_protocol::messages::DescribeCluster;
use corelog_runtime::Io;
use corelog_tests::{assert_refused, keep_warnings, secs, warnings};

use super::fixture::*;
use super::metrics::scrape;

const DAY: u64 = 24 * 3600;

#[test]
fn the_next_token_to_expire_is_in_the_metrics_and_the_log_names_it_once_a_day() {
    let world = with_topics(1, &[1]);
    let token = world.add_token("root", "scrape", secs(365 * DAY));
    world.add_user("ada", &[]);
    world.add_token("ada", "spent", secs(1));
    let expires = (world.io().wall_clock() + secs(3 * DAY)).as_secs_f64();
    world.add_token("ada", "billing", secs(3 * DAY));
    keep_warnings();
    world.run_for(secs(200));

    let page = scrape(&world, 1, &token);
    let series = page.lines().find_map(|line| line.strip_prefix("corelog_token_expiry_timestamp_seconds "));
    assert!((series.expect(&page).parse::<f64>().unwrap() - expires).abs() < 1.0);
    let said = warnings();
    assert!(said.len() == 1 && said[0].contains("token `billing` of user `ada` expires in 2 days"), "{said:?}");
}

#[test]
fn one_nodes_wrong_clock_neither_ends_a_token_nor_revives_one() {
    let world = with_topics(2, &[1, 2, 1]);
    let [spent, lasting] = [1, DAY].map(|life| world.add_token("root", &format!("for-{life}"), secs(life)));
    let show = |token| {
        let mut wire = world.stranger(2, 1);
        world.ok(wire.show_token(token)).map(|_| wire)
    };
    let mut open = show(&lasting).unwrap();
    for days in [400, -800] {
        world.host(2).jump_clock(days * 1000 * DAY as i64);
        world.run_for(secs(2));
        assert_refused(show(&spent).map(drop), ErrorCode::TokenExpired, "has expired");
        show(&lasting).unwrap();
        world.ok(open.call(DescribeCluster {}));
    }
}
