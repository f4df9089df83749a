//! Members of the consumer protocol: their assignors, instance ids, deadlines and settings.

use corelog_tests::{World, secs};
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::*;

use super::fixture::*;

const GROUP_RESOURCE: i8 = 32;
const SESSION: &str = "consumer.session.timeout.ms";
const INTERVAL: &str = "consumer.heartbeat.interval.ms";

fn instance<'a>(world: &'a World, id: &str) -> Consumer<'a> {
    Consumer::at(world, id, &[TOPIC]).with(|it| it.instance_id = Some(text("pod")))
}

/// Sets a setting of the group, or deletes it.
fn alter(admin: &mut Connection, name: &str, value: Option<&str>) -> i16 {
    let change = AlterableConfig::default().with_name(text(name)).with_config_operation(value.is_none().into());
    let resource = AlterConfigsResource::default().with_resource_type(GROUP_RESOURCE).with_resource_name(text(GROUP));
    let resources = vec![resource.with_configs(vec![change.with_value(value.map(text))])];
    admin.call(IncrementalAlterConfigsRequest::default().with_resources(resources), 1).responses[0].error_code
}

/// A setting's value and source.
fn setting(admin: &mut Connection, name: &str) -> (String, i8) {
    let resource = describe_configs_request::DescribeConfigsResource::default()
        .with_resource_type(GROUP_RESOURCE)
        .with_resource_name(text(GROUP))
        .with_configuration_keys(Some(vec![text(name)]));
    let found = admin.call(DescribeConfigsRequest::default().with_resources(vec![resource]), 4).results.remove(0);
    (found.configs[0].value.as_ref().unwrap().to_string(), found.configs[0].config_source)
}

#[test]
fn the_range_assignor_divides_topics_of_one_size_alike() {
    let world = with_orders(1, 5);
    world.create_topic("payments", 5);
    let [mut b, mut a] = ["b", "a"]
        .map(|id| Consumer::at(&world, id, &[TOPIC, "payments"]).with(|it| it.server_assignor = Some(text("range"))));
    assert_eq!(settle([&mut b, &mut a]), [4, 6]);
    assert_eq!((a.held(), b.held()), (vec![vec![0, 1, 2]; 2], vec![vec![3, 4]; 2]));
    assert_eq!(&*a.connection.describe().assignor_name, "range");

    [&mut a, &mut b].into_iter().for_each(|it| it.next.server_assignor = Some(text("uniform")));
    assert_eq!(settle([&mut a, &mut b]), [5, 5]);
    a.next.server_assignor = Some(text("sticky"));
    assert_eq!(a.beat(), Err(UnsupportedAssignor.code()));
}

#[test]
fn an_instance_id_passes_on_only_once_its_holder_has_released_it() {
    let world = with_orders(2, 2);
    let (mut first, mut other) = (instance(&world, "first"), Consumer::at(&world, "other", &[TOPIC]));
    assert_eq!(settle([&mut first, &mut other]), [1, 1]);
    let mut second = instance(&world, "second");
    assert_eq!((second.beat(), first.beat()), (Err(UnreleasedInstanceId.code()), Ok(())));

    let (held, epoch) = (first.held(), first.next.member_epoch);
    assert_eq!((first.leave(-2), first.next.member_epoch), (Ok(()), -2));
    assert_eq!(other.connection.describe().members[0].member_epoch, -2);
    assert_eq!((settle([&mut second, &mut other]), second.held()), ([1, 1], held));
    first.next.member_epoch = epoch;
    assert_eq!(first.beat(), Err(FencedInstanceId.code()));

    // An operator frees the name of a process that has died.
    let member = leave_group_request::MemberIdentity::default().with_group_instance_id(Some(text("pod")));
    let remove = LeaveGroupRequest::default().with_group_id(GroupId(text(GROUP))).with_members(vec![member]);
    assert_eq!(first.connection.call(remove, 5).members[0].error_code, 0);
    assert_eq!((second.beat(), settle([&mut other])), (Err(UnknownMemberId.code()), [2]));
}

#[test]
fn a_member_that_does_not_revoke_in_time_is_removed() {
    let world = with_orders(3, 2);
    let [mut slow, mut other] = ["slow", "other"].map(|id| Consumer::at(&world, id, &[TOPIC]));
    assert_eq!(settle([&mut slow]), [2]);
    slow.obeys = false;
    for _ in 0..10 {
        assert_eq!((other.beat(), slow.beat(), other.held().len()), (Ok(()), Ok(()), 0));
        world.run_for(secs(1));
    }
    world.run_for(secs(2));
    assert_eq!((slow.beat(), settle([&mut other])), (Err(UnknownMemberId.code()), [2]));
}

#[test]
fn a_stale_heartbeat_is_fenced_only_if_it_claims_what_has_moved() {
    let world = with_orders(6, 2);
    let [mut first, mut second] = ["first", "second"].map(|id| Consumer::at(&world, id, &[TOPIC]));
    first.beat().unwrap();
    let stale = first.next.clone();
    assert_eq!(settle([&mut first, &mut second]), [1, 1]);
    first.next = stale.clone();
    assert_eq!(first.beat(), Err(FencedMemberEpoch.code()));
    first.next = stale.with_topic_partitions(None);
    assert_eq!(settle([&mut first, &mut second]), [1, 1]);
}

#[test]
fn a_description_has_each_members_client_host_and_rack() {
    let world = with_orders(4, 1);
    Consumer::at(&world, "a", &[TOPIC]).with(|it| it.rack_id = Some(text("east"))).beat().unwrap();
    world.restart(1);
    world.wait_until_ready();
    let member = Connection::open(&world, 1, GROUP).describe().members.remove(0);
    assert_eq!((&*member.client_id, member.rack_id), ("tests", Some(text("east"))));
    let host = world.ok(world.client().describe_group(GROUP)).members.remove(0).host.unwrap();
    assert_eq!(&*member.client_host, format!("/{host}"));
}

#[test]
fn a_groups_settings_hold_for_its_members_and_outlast_it() {
    let world = with_orders(5, 1);
    let mut admin = Connection::open(&world, 1, GROUP);
    assert_eq!(alter(&mut admin, INTERVAL, Some("2000")), 0);
    for (name, value) in [(SESSION, "2000"), (SESSION, "soon"), (INTERVAL, "-1"), ("other", "1")] {
        assert_eq!(alter(&mut admin, name, Some(value)), InvalidConfig.code(), "{name} = {value}");
    }
    let mut member = Consumer::at(&world, "a", &[TOPIC]);
    assert_eq!((member.beat(), member.interval_ms), (Ok(()), 2_000));

    assert_eq!((alter(&mut admin, SESSION, Some("6000")), member.beat()), (0, Ok(())));
    world.run_for(secs(5));
    member.beat().unwrap();
    world.run_for(secs(7));
    assert_eq!((member.beat(), admin.delete()), (Err(UnknownMemberId.code()), 0));
    assert_eq!(member.beat(), Err(GroupIdNotFound.code()));

    world.restart(1);
    world.wait_until_ready();
    let mut admin = Connection::open(&world, 1, GROUP);
    assert_eq!(setting(&mut admin, SESSION), ("6000".into(), 8));
    assert_eq!((alter(&mut admin, SESSION, None), setting(&mut admin, SESSION)), (0, ("45000".into(), 5)));
}
