//! ACLs, alone and together with permissions. A test writes one as it is shown, without the word `on`.

use corelog_metadata::limits::{ACLS, USERS_WITHOUT_LOGINS};
use corelog_metadata::{Command, Need, Resource};
use corelog_protocol::ErrorCode::*;
use corelog_protocol::limits::ACLS_PER_REQUEST;
use proptest::prelude::*;

use super::*;

const ANYONE: Principal = Principal::NODE;

fn acls<T: AsRef<str>>(texts: &[T]) -> Vec<Acl> {
    let parse = |text: &T| {
        let [effect, user, right, scope] = text.as_ref().split(' ').collect::<Vec<_>>()[..] else { unreachable!() };
        let user = Some(user.to_owned()).filter(|user| user != "*");
        Acl { user, scope: scope.parse().unwrap(), right: right.parse().unwrap(), denies: effect == "deny" }
    };
    texts.iter().map(parse).collect()
}

impl World {
    fn declare(&mut self, by: Principal, texts: &[&str]) -> Outcome<Done> {
        self.send(by, |write| CreateAcls { write, acls: acls(texts) })
    }

    fn acls(&mut self, by: Principal) -> Outcome<Vec<Acl>> {
        self.send(by, |_| ListAcls { after: None }).map(|listing| listing.items)
    }

    fn rights(&self, of: Principal, topic: &str) -> String {
        let may =
            |right: &Right| self.view().access.allows(of.user, Need::Right(*right), Resource::Topic(&name(topic)));
        Vec::from_iter(Right::ALL[..9].iter().copied().filter(may).map(|right| right.to_string())).join(" ")
    }

    fn keep_password(&mut self, user: &str, verifier: Option<Verifier>) -> Outcome<Done> {
        self.send(ANYONE, |write| SetVerifier { write, user: user.into(), mechanism: Mechanism::Sha512, verifier })
    }
}

#[test]
fn an_acl_implies_just_what_it_does_in_kafka() {
    let mut world = World::secured();
    let (root, ada) = (world.login(ROOT_USER), world.add_user("ada", &["manage topic:own*"]));
    let cases = [
        ("allow ada describe topic:a", "describe"),
        ("allow * consume topic:b", "describe consume"),
        ("allow ada alter-configs topic:c", "alter-configs describe-configs"),
        ("allow bob manage topic:d", ""),
        ("deny * manage topic:own1", ""),
        ("deny ada consume topic:own2", "describe produce create delete alter alter-configs describe-configs"),
        ("deny ada describe topic:own3", "produce consume create delete alter alter-configs describe-configs"),
    ];
    for (acl, rights) in cases {
        world.declare(root, &[acl]).unwrap();
        assert_eq!(world.rights(ada, acl.split_once(':').unwrap().1), rights, "{acl}");
    }
}

#[test]
fn the_cluster_lets_create_any_topic_that_is_not_denied() {
    let mut world = World::secured();
    let (root, ada) = (world.login(ROOT_USER), world.add_user("ada", &[]));
    world.declare(root, &["allow ada create cluster-only", "deny ada create topic:b"]).unwrap();
    assert_eq!([world.rights(ada, "a"), world.rights(ada, "b")], ["create", ""]);
    world.declare(root, &["deny * create cluster-only"]).unwrap();
    assert_eq!(world.rights(ada, "a"), "");
}

#[test]
fn a_producer_id_takes_a_topic_that_no_denial_covers() {
    let mut world = World::secured();
    let (root, ada) = (world.login(ROOT_USER), world.add_user("ada", &[]));
    world.declare(root, &["allow ada produce topic:ab*", "deny ada produce topic:ab"]).unwrap();
    world.send(ada, |_| AllocateProducer {}).unwrap();
    world.declare(root, &["deny * produce topic:a*"]).unwrap();
    assert_refused(world.send(ada, |_| AllocateProducer {}), Denied, "any topic");
}

#[test]
fn no_denial_restricts_root_or_keeps_a_manager_from_lifting_it() {
    let mut world = World::secured();
    let (root, ada) = (world.login(ROOT_USER), world.add_user("ada", &["manage cluster"]));
    let (bob, denials) =
        (world.add_user("bob", &["alter cluster-only"]), ["deny * manage topic:*", "deny * manage cluster-only"]);
    world.declare(ada, &denials).unwrap();
    assert_refused(world.declare(root, &["deny root consume topic:a"]), InvalidArgument, "root always");
    assert_eq!((world.rights(root, "a").split(' ').count(), world.rights(ada, "a").as_str()), (9, ""));
    assert_refused(world.declare(ada, &["allow ada manage topic:a"]), Denied, "an ACL denies user `ada`");
    assert_refused(world.acls(bob), Denied, "cluster-only");
    assert_refused(world.send(bob, |write| DeleteAcls { write, acls: acls(&denials) }), Denied, "an ACL denies");

    let listed = world.acls(ada).unwrap();
    world.send(ada, |write| DeleteAcls { write, acls: listed }).unwrap();
    assert_eq!(world.rights(ada, "a"), world.rights(root, "a"));
}

#[test]
fn what_anyone_has_set_up_allows_nothing_once_logins_are_on() {
    let mut world = World::new();
    assert_refused(world.keep_password(ROOT_USER, Some(verifier("eve"))), InvalidArgument, "turns logins on");
    world.declare(ANYONE, &["allow * manage cluster-only", "deny * consume topic:a"]).unwrap();
    world.keep_password("eve", Some(verifier("eve"))).unwrap();
    world.restart();
    assert!(!world.view().access.requires_login());

    let (write, mechanism) = (world.write(), Mechanism::Sha512);
    let late = SetVerifier { write, user: ROOT_USER.into(), mechanism, verifier: Some(verifier("eve")) };
    let late =
        [Request::from(late), CreateAcls { write: world.write(), acls: acls(&["allow * manage topic:*"]) }.into()];
    world.send(Principal::NODE, |_| seed("root", false)).unwrap();
    for request in late {
        let revision = Revision(world.view().revision().0 + 1);
        let outcome = world.metadata.apply(revision, Command { principal: ANYONE, request }, &mut Vec::new());
        assert_refused(outcome, LoginRequired, "log in");
    }
    world.restart();
    assert_eq!(world.acls(world.login(ROOT_USER)), Ok(acls(&["deny * consume topic:a"])));
    assert_refused(world.view().check_login(world.login("eve"), NOW), LoginRevoked, "locked");
    world.by_root(|write| AlterUser { locked: Some(false), ..alteration(write, "eve") }).unwrap();
    world.view().check_login(world.login("eve"), NOW).unwrap();
}

#[test]
fn a_cluster_without_logins_keeps_few_users_and_only_while_they_have_a_password() {
    let mut world = World::new();
    (0..USERS_WITHOUT_LOGINS).for_each(|user| _ = world.keep_password(&user.to_string(), Some(verifier("a"))).unwrap());
    assert_refused(world.keep_password("more", Some(verifier("a"))), LimitExceeded, "turn logins on");
    world.keep_password("0", None).unwrap();
    world.keep_password("more", Some(verifier("a"))).unwrap();
}

#[test]
fn a_deleted_user_leaves_no_acl_to_the_next_of_its_name() {
    let mut world = World::secured();
    let root = world.login(ROOT_USER);
    world.add_user("ada", &[]);
    world.declare(root, &["allow ada consume topic:a", "allow * describe topic:a"]).unwrap();
    world.by_root(|write| DeleteUser { write, name: "ada".into() }).unwrap();
    let ada = world.add_user("ada", &[]);
    assert_eq!(world.rights(ada, "a"), "describe");
}

#[test]
fn acls_are_bounded_and_paged_and_stay_out_of_format_1() {
    let mut world = World::new();
    let create = |world: &mut World, acls: &[Acl]| world.send(ANYONE, |write| CreateAcls { write, acls: acls.into() });
    let many = acls(&Vec::from_iter((0..=ACLS).map(|number| format!("deny * consume topic:{number:05}"))));
    assert_refused(create(&mut world, &many[..=ACLS_PER_REQUEST]), LimitExceeded, "name 1 to");
    assert_refused(world.declare(ANYONE, &["deny * consume stream:shop"]), InvalidArgument, "an ACL is on");
    many[..ACLS].chunks(ACLS_PER_REQUEST).for_each(|acls| _ = create(&mut world, acls).unwrap());
    assert_refused(create(&mut world, &many[ACLS..]), LimitExceeded, "use prefixes");
    world.restart();
    let page = world.send(ANYONE, |_| ListAcls { after: Some(many[7].clone()) }).unwrap();
    assert!(page.more && page.items == many[8..1008]);

    let (mut world, long) = (World::new(), "x".repeat(1000));
    let wide = acls(&Vec::from_iter((0..5000).map(|number| format!("deny * consume group:{number}{long}"))));
    let outcome = wide.chunks(ACLS_PER_REQUEST).try_for_each(|acls| create(&mut world, acls).map(drop));
    assert_refused(outcome, LimitExceeded, "4 MiB");
    world.send(Principal::NODE, |_| seed("root", false)).unwrap();

    let request = CreateAcls { write: world.write(), acls: many[..1].into() }.into();
    assert_refused(Command { principal: ANYONE, request }.encode_in(1), UnsupportedVersion, "finish the upgrade");
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(96))]

    #[test]
    fn checks_and_listings_agree_with_a_walk_of_all_acls(
        texts in prop::collection::vec(
            "(allow|allow|deny) (ada|bob|\\*) (describe|manage) (topic|topic|group):(shop/)?([ab]{1,3}|[ab]{0,3}\\*)",
            1..12,
        ),
        granted in "describe topic:(shop/)?[ab]{1,2}\\*",
    ) {
        let mut world = World::secured();
        world.create_stream("shop").unwrap();
        let names = ["a", "aa", "aab", "ab", "aba", "abb", "b", "ba", "bab", "bb", "c"];
        let all: Vec<_> = ["default", "shop"].iter().flat_map(|stream| names.map(|it| format!("{stream}/{it}"))).collect();
        all.iter().for_each(|topic| _ = world.create_topic(topic, 1).unwrap());
        let (ada, acls) = (world.add_user("ada", &[&granted]), acls(&texts));
        world.by_root(|write| CreateAcls { write, acls: acls.clone() }).unwrap();

        let is_seen = |topic: &QualifiedName| {
            let covers = |scope: &Scope| {
                matches!(scope, Scope::Topic { stream, name } if *stream == topic.stream && name.matches(&topic.name))
            };
            let applying = acls.iter().filter(|acl| acl.user.as_deref() != Some("bob") && covers(&acl.scope));
            applying.clone().all(|acl| !acl.denies) && (applying.count() > 0 || covers(&privileges(&[&granted])[0].scope))
        };
        let (all, mut described) = (Vec::from_iter(all.iter().map(|it| name(it))), Vec::new());
        for topic in &all {
            let outcome = world.send(ada, |_| DescribeTopic { name: topic.clone(), known: Revision(0) });
            described.extend(outcome.ok().map(|it| it.summary.name));
        }
        prop_assert_eq!(&described, &Vec::from_iter(all.into_iter().filter(is_seen)));
        let listed = world.send(ada, |_| ListTopics { after: None }).unwrap().items;
        prop_assert_eq!(&Vec::from_iter(listed.into_iter().map(|it| it.name)), &described);
        let streams = world.send(ada, |_| ListStreams { after: None }).unwrap().items;
        prop_assert_eq!(streams.iter().map(|it| it.topics as usize).sum::<usize>(), described.len());
    }
}
