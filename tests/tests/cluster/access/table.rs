//! Every operation is refused with no login, refused without its permission, and allowed with it.

use std::collections::BTreeMap;

use corelog_protocol::messages::{GrantAccess, RevokeAccess, WriteId};
use corelog_protocol::{
    Call, ConsensusGroupId, ErrorCode, Operation, Permission, Plane, Privilege, ROOT_USER, Reply, Request, Right, Scope,
};
use corelog_tests::{HELLO, Wire, World, millis, password_of, privileges};

use super::cases::{Case, case};

pub const USER: &str = "ada";
pub const TOPIC: &str = "orders";

type Place = (u32, u16);

/// Three nodes of two shards, on each of which [`USER`] has a connection open.
pub struct AccessCluster {
    pub world: World,
    /// The one partition of [`TOPIC`].
    pub partition: ConsensusGroupId,
    /// The present case's name for what it makes.
    pub name: String,
    root: Wire,
    wires: BTreeMap<Place, Wire>,
    /// Where the user's requests arrive.
    place: Place,
    /// What the user has been granted for the present case.
    needed: Vec<Privilege>,
}

impl AccessCluster {
    fn new(seed: u64) -> Self {
        let world = World::secured(seed, &[2, 2, 2]);
        world.create_topic(TOPIC, 1);
        world.add_user(USER, &[]);
        let places = world.nodes().flat_map(|node| [(node, 0), (node, 1)]);
        let wires = places.map(|(node, shard)| ((node, shard), world.wire_as(USER, node, shard))).collect();
        let (root, partition) = (world.wire(1, 0), world.placement(TOPIC, 0).group);
        Self { world, partition, root, wires, place: (1, 0), needed: Vec::new(), name: String::new() }
    }

    /// States all that the present case needs. Each privilege will be taken away in turn.
    pub fn needs(&mut self, texts: &[&str]) -> &mut Self {
        self.needed = texts.iter().flat_map(|text| privileges(&[&text.replace("NEW", &self.name)])).collect();
        self.grant(&self.needed.clone());
        self
    }

    #[track_caller]
    pub fn by_root<C: Call>(&mut self, request: impl FnOnce(WriteId) -> C) -> C::Reply {
        self.world.ok(self.root.call(request(self.world.write_id())))
    }

    /// A step that prepares a case. For it alone, the user may do anything in the default stream.
    #[track_caller]
    pub fn by_user<C: Call>(&mut self, request: C) -> C::Reply {
        let anything = privileges(&["manage stream:default"]);
        self.grant(&anything);
        let reply = self.send(request.into()).unwrap();
        self.revoke(&anything);
        C::unwrap(reply).unwrap()
    }

    fn send(&mut self, request: Request) -> Result<Reply, ErrorCode> {
        // The local plane does not wait for the revision that its caller has seen.
        if request.operation().plane() == Plane::Local {
            self.world.run_for(millis(100));
        }
        let wire = self.wires.get_mut(&self.place).unwrap();
        wire.seen = wire.seen.max(self.root.seen);
        exchange(&self.world, wire, request)
    }

    fn grant(&mut self, privileges: &[Privilege]) {
        if !privileges.is_empty() {
            self.by_root(|write| GrantAccess { write, user: USER.into(), privileges: privileges.into() });
        }
    }

    fn revoke(&mut self, privileges: &[Privilege]) {
        if !privileges.is_empty() {
            self.by_root(|write| RevokeAccess { write, user: USER.into(), privileges: privileges.into() });
        }
    }

    fn walk(&mut self, place: impl Fn(Plane) -> Place) {
        for &operation in Operation::ALL {
            self.name = format!("{operation:?}");
            self.place = place(operation.plane());
            match (case(operation, self), operation.permission()) {
                (Case::Handshake, Permission::Anyone) => self.shake_hands(operation),
                (Case::Internal, Permission::Internal) => self.try_internal(operation),
                (Case::Guarded(request, verdict), _) => self.try_guarded(operation, request, verdict),
                (_, permission) => panic!("the case of {operation:?} does not fit {permission:?}"),
            }
        }
    }

    fn try_guarded(&mut self, operation: Operation, request: Request, verdict: fn(Reply) -> Result<(), ErrorCode>) {
        assert_eq!(request.operation(), operation);
        self.try_without_login(&request);
        let needed = std::mem::take(&mut self.needed);
        assert_eq!(needed.is_empty(), operation == Operation::DescribeCluster, "{operation:?} needs {needed:?}");
        for lacking in needed.chunks(1) {
            let mut misses = near_misses(&lacking[0]);
            // Any topic will do for that one.
            misses.retain(|miss| operation != Operation::AllocateProducer || miss.right != Right::Manage);
            self.revoke(lacking);
            self.grant(&misses);
            let outcome = self.send(request.clone()).and_then(verdict);
            assert_eq!(outcome, Err(ErrorCode::Denied), "{operation:?} without {}", lacking[0]);
            self.revoke(&misses);
            self.grant(lacking);
        }
        assert_eq!(self.send(request).and_then(verdict), Ok(()), "{operation:?} with {needed:?}");
        self.revoke(&needed);
    }

    /// Not even root may send it.
    fn try_internal(&mut self, operation: Operation) {
        let request = (0..200).find_map(|ones| Request::decode_control(operation, &vec![1; ones]).ok()).unwrap();
        self.try_without_login(&request);
        let refused = Err(ErrorCode::InternalOperation);
        assert_eq!(exchange(&self.world, &mut self.root, request.clone()), refused, "{operation:?}");
        assert_eq!(self.send(request), refused, "{operation:?}");
    }

    fn shake_hands(&mut self, operation: Operation) {
        let mut wire = self.open();
        assert!(self.world.ok(wire.call(HELLO)).needs_login);
        if operation == Operation::Login {
            self.world.ok(wire.log_in(ROOT_USER, &password_of(ROOT_USER))).unwrap();
        }
    }

    /// Before `Hello` and after it.
    fn try_without_login(&self, request: &Request) {
        let (silent, mut welcomed) = (self.open(), self.open());
        self.world.ok(welcomed.call(HELLO));
        for mut wire in [silent, welcomed] {
            assert_eq!(exchange(&self.world, &mut wire, request.clone()), Err(ErrorCode::LoginRequired), "{request:?}");
            assert!(self.world.run(wire.receive()).is_err(), "the connection ends");
        }
    }

    fn open(&self) -> Wire {
        self.world.ok(Wire::open(&self.world.io(), &self.world.address(self.place.0)))
    }

    /// The shard that serves a plane.
    fn server(&self, plane: Plane) -> Place {
        match plane {
            Plane::Local | Plane::Metadata => (self.world.metadata_leader(), 0),
            Plane::Partition => self.world.leading_shard(TOPIC, 0),
        }
    }
}

fn exchange(world: &World, wire: &mut Wire, request: Request) -> Result<Reply, ErrorCode> {
    let id = world.ok(wire.send(request));
    world.ok(wire.answer_to(id)).result.map_err(|error| error.code)
}

/// What must not do in its place: every lesser right on the same scope, and every right on a scope next to it.
fn near_misses(Privilege { right, scope }: &Privilege) -> Vec<Privilege> {
    let beside = if *scope == Scope::Cluster { "stream:*".to_owned() } else { format!("{scope}-*") };
    let lesser = [Right::Describe, Right::Produce, Right::Consume].into_iter();
    let lesser = lesser.filter(|other| other != right && *right != Right::Describe);
    let beside = Privilege { right: Right::Manage, scope: beside.parse().unwrap() };
    lesser.map(|right| Privilege { right, scope: scope.clone() }).chain([beside]).collect()
}

#[test]
fn every_operation_takes_its_permission_at_the_shard_that_serves_it() {
    let mut cluster = AccessCluster::new(1);
    let [metadata, partition] = [Plane::Metadata, Plane::Partition].map(|plane| cluster.server(plane));
    cluster.walk(|plane| if plane == Plane::Partition { partition } else { metadata });
}

#[test]
fn every_operation_takes_its_permission_when_it_is_forwarded() {
    let mut cluster = AccessCluster::new(2);
    let [(leader, _), (node, shard)] = [Plane::Metadata, Plane::Partition].map(|plane| cluster.server(plane));
    cluster.walk(|plane| if plane == Plane::Partition { (node, 1 - shard) } else { (leader % 3 + 1, 1) });
}
