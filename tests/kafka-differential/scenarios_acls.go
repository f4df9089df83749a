package main

import (
	"github.com/twmb/franz-go/pkg/kmsg"
)

var aclScenarios = []scenario{
	{name: "acls/manage", play: manageACLs, sweeps: apis(kmsg.CreateACLs, kmsg.DescribeACLs, kmsg.DeleteACLs), setup: secured},
	{name: "acls/unusual", play: createUnusualACLs, setup: secured},
	{name: "acls/nothing-allowed", play: actWithoutACLs, setup: secured},
	{name: "acls/some-allowed", play: actWithACLs, setup: secured},
	{name: "acls/denied", play: actAgainstDenials, setup: secured},
}

type (
	acl       = kmsg.CreateACLsRequestCreation
	aclFilter = kmsg.DeleteACLsRequestFilter
)

func onTopic(name string) acl {
	return acl{ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: name, ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral}
}

func onGroup(name string) acl {
	return *with(new(onTopic(name)), func(a *acl) { a.ResourceType = kmsg.ACLResourceTypeGroup })
}

func onCluster() acl {
	return *with(new(onTopic("kafka-cluster")), func(a *acl) { a.ResourceType = kmsg.ACLResourceTypeCluster })
}

func prefixed(a acl) acl {
	a.ResourcePatternType = kmsg.ACLResourcePatternTypePrefixed
	return a
}

func grant(user string, operation kmsg.ACLOperation, a acl) acl {
	a.Principal, a.Host, a.Operation, a.PermissionType = "User:"+user, "*", operation, kmsg.ACLPermissionTypeAllow
	return a
}

func deny(user string, operation kmsg.ACLOperation, a acl) acl {
	return *with(new(grant(user, operation, a)), func(a *acl) { a.PermissionType = kmsg.ACLPermissionTypeDeny })
}

func anyACL() aclFilter {
	return aclFilter{
		ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}
}

func aclsOf(user string, narrow ...func(*aclFilter)) aclFilter {
	filter := anyACL()
	filter.Principal = new("User:" + user)
	for _, change := range narrow {
		change(&filter)
	}
	return filter
}

func createACLs(acls ...acl) *kmsg.CreateACLsRequest { return &kmsg.CreateACLsRequest{Creations: acls} }

func deleteACLs(filters ...aclFilter) *kmsg.DeleteACLsRequest {
	return &kmsg.DeleteACLsRequest{Filters: filters}
}

func describeACLs(f aclFilter) *kmsg.DescribeACLsRequest {
	return &kmsg.DescribeACLsRequest{
		ResourceType: f.ResourceType, ResourceName: f.ResourceName, ResourcePatternType: f.ResourcePatternType,
		Principal: f.Principal, Host: f.Host, Operation: f.Operation, PermissionType: f.PermissionType,
	}
}

func manageACLs(s *session) {
	ann, _ := s.newUser("ann")
	const read, write = kmsg.ACLOperationRead, kmsg.ACLOperationWrite
	s.ask("none", describeACLs(aclsOf(ann)))
	s.ask("creating", createACLs(
		grant(ann, read, onTopic("orders")), grant(ann, write, onTopic("orders")), grant(ann, kmsg.ACLOperationDescribe, onTopic("*")),
		grant(ann, kmsg.ACLOperationAll, prefixed(onTopic("ord"))), grant(ann, read, onGroup("Order Service")),
		deny(ann, write, prefixed(onTopic("order"))),
	))
	s.ask("again, and twice", createACLs(grant(ann, read, onTopic("orders")), grant(ann, read, onTopic("orders"))))
	s.ask("all", describeACLs(aclsOf(ann)))
	named := func(name string, pattern kmsg.ACLResourcePatternType) aclFilter {
		return aclsOf(ann, func(f *aclFilter) {
			f.ResourceType, f.ResourceName, f.ResourcePatternType = kmsg.ACLResourceTypeTopic, &name, pattern
		})
	}
	s.ask("by name", describeACLs(named("orders", kmsg.ACLResourcePatternTypeLiteral)))
	s.ask("by prefix", describeACLs(named("ord", kmsg.ACLResourcePatternTypePrefixed)))
	s.ask("all that match a name", describeACLs(named("orders", kmsg.ACLResourcePatternTypeMatch)))
	s.ask("by operation", describeACLs(aclsOf(ann, func(f *aclFilter) { f.Operation = read })))
	s.ask("by host", describeACLs(aclsOf(ann, func(f *aclFilter) { f.Host = new("192.0.2.1") })))
	s.ask("denials", describeACLs(aclsOf(ann, func(f *aclFilter) { f.PermissionType = kmsg.ACLPermissionTypeDeny })))
	s.ask("deleting one, and none", deleteACLs(aclsOf(ann, func(f *aclFilter) { f.Operation = write }), aclsOf(s.name("nobody"))))
	s.ask("deleting with filters that overlap", deleteACLs(named("orders", kmsg.ACLResourcePatternTypeMatch), aclsOf(ann)))
	s.ask("none is left", describeACLs(aclsOf(ann)))
}

func createUnusualACLs(s *session) {
	ann, _ := s.newUser("ann")
	usual := grant(ann, kmsg.ACLOperationRead, onTopic(s.name("t")))
	try := func(label string, change func(*acl)) { s.ask(label, createACLs(*with(new(usual), change))) }
	try("an empty name", func(a *acl) { a.ResourceName = "" })
	try("a malformed principal", func(a *acl) { a.Principal = "ann" })
	try("a misnamed cluster", func(a *acl) { a.ResourceType = kmsg.ACLResourceTypeCluster })
	try("the operation any", func(a *acl) { a.Operation = kmsg.ACLOperationAny })
	try("the pattern match", func(a *acl) { a.ResourcePatternType = kmsg.ACLResourcePatternTypeMatch })
	try("a denial", func(a *acl) { a.PermissionType = kmsg.ACLPermissionTypeDeny })
	try("a host", func(a *acl) { a.Host = "192.0.2.1" })
	try("every user", func(a *acl) { a.Principal = "User:*" })
	try("a missing user", func(a *acl) { a.Principal = "User:" + s.name("nobody") })
	try("a transactional id", func(a *acl) {
		a.ResourceType, a.Operation = kmsg.ACLResourceTypeTransactionalId, kmsg.ACLOperationWrite
	})
	for _, operation := range []kmsg.ACLOperation{
		kmsg.ACLOperationCreate, kmsg.ACLOperationDelete, kmsg.ACLOperationAlter, kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationAlterConfigs,
	} {
		try("only "+operation.String(), func(a *acl) { a.Operation = operation })
	}
	for _, operation := range []kmsg.ACLOperation{kmsg.ACLOperationDescribe, kmsg.ACLOperationIdempotentWrite, kmsg.ACLOperationAll} {
		s.ask(operation.String()+" on the cluster", createACLs(grant(ann, operation, onCluster())))
	}
}

// Sends a request of each API that needs a permission on a topic or a group.
func actOn(c *caller, t topic, g string) {
	s, p := c.session, t.at(0)
	c.ask("metadata", with(metadata(t.name), func(r *kmsg.MetadataRequest) { r.IncludeTopicAuthorizedOperations = true }))
	c.ask("all metadata", &kmsg.MetadataRequest{})
	c.ask("topic partitions", topicPartitions(10, nil, t.name))
	c.ask("producing", produce(p.holding(records("a"))))
	c.ask("fetching", fetch(p))
	c.ask("listing offsets", listOffsets(p.offset(latest)))
	c.ask("the end of an epoch", epochEnds(p.offset(-1)))
	c.ask("the coordinator", findCoordinator(g))
	c.ask("committing", commit(g, p))
	c.ask("committed offsets", committed(g, p))
	c.ask("all committed offsets", committed(g))
	c.ask("deleting offsets", deleteOffsets(g, p))
	c.ask("describing the group", &kmsg.DescribeGroupsRequest{Groups: []string{g}, IncludeAuthorizedOperations: true})
	c.ask("describing it in the consumer protocol", describeConsumerGroups(g))
	c.ask("listing groups", &kmsg.ListGroupsRequest{})
	m := s.classicMember(g, t)
	c.ask("joining", m.join())
	m.id = s.name("nobody")
	c.ask("syncing", m.sync())
	c.ask("a heartbeat", m.heartbeat())
	c.ask("leaving", m.leave())
	c.ask("describing settings", t.resource().describe("cleanup.policy"))
	c.ask("altering settings", t.resource().set("retention.ms=3600000"))
	c.ask("replacing settings", t.resource().replace())
	c.ask("adding partitions", createPartitions(t.name, 2))
	c.ask("deleting records", deleteRecords(p))
	c.ask("creating", createTopics(newTopic(t.name, 1)))
	c.ask("deleting", deleteTopics(t.name))
}

func actWithoutACLs(s *session) {
	t, g, missing := s.create("t", 1), s.name("g"), s.missing("missing")
	s.do(commit(g, t.at(0)))
	ann, c := s.newUser("ann")
	actOn(c, t, g)
	c.ask("a missing topic", with(metadata(missing.name), func(r *kmsg.MetadataRequest) { r.AllowAutoTopicCreation = true }))
	c.ask("metadata by id", &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{TopicID: t.id}}})
	c.ask("deleting by id", &kmsg.DeleteTopicsRequest{TimeoutMillis: 30_000, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: t.id}}})
	c.ask("joining in the consumer protocol", s.consumerMember(g, "m", t).join())
	c.ask("deleting the group", deleteGroups(g))
	c.ask("a producer id", initProducer(-1, -1))
	c.ask("the cluster", &kmsg.DescribeClusterRequest{EndpointType: 1, IncludeClusterAuthorizedOperations: true})
	c.ask("a broker's settings", resource{kmsg.ConfigResourceTypeBroker, "1"}.describe("num.partitions"))
	c.ask("the quorum", describeQuorum("__cluster_metadata", 0))
	c.ask("log dirs", logDirs())
	c.ask("an election", elect(preferred, t.at(0)))
	c.ask("a reassignment", reassign(t.at(0).on(1)))
	c.ask("listing reassignments", reassignments())
	c.ask("describing ACLs", describeACLs(aclsOf(ann)))
	c.ask("creating ACLs", createACLs(grant(ann, kmsg.ACLOperationRead, onTopic(t.name))))
	c.ask("deleting ACLs", deleteACLs(aclsOf(ann)))
	c.ask("describing credentials", describeCredentials("root"))
	c.ask("altering credentials", upsert(credential(s.name("bob"), scram512, 4096, password)))
	c.ask("describing quotas", describeQuotas(ann))
	c.ask("altering quotas", alterQuota(ann, "producer_byte_rate", 1e6))
}

func actWithACLs(s *session) {
	t, written, hidden, g := s.create("t", 1), s.create("written", 1), s.create("hidden", 1), s.name("g")
	ann, c := s.newUser("ann")
	s.do(commit(g, hidden.at(0)))
	s.ask("granting", createACLs(
		grant(ann, kmsg.ACLOperationRead, onTopic(t.name)), grant(ann, kmsg.ACLOperationWrite, onTopic(written.name)),
		grant(ann, kmsg.ACLOperationRead, onGroup(g)), grant(ann, kmsg.ACLOperationRead, onGroup(s.name("h"))),
		grant(ann, kmsg.ACLOperationAll, prefixed(onTopic(s.name("own")))),
	))
	actOn(c, t, g)
	one := records("a")
	s.newProducer()
	c.ask("a producer id", initProducer(-1, -1))
	c.ask("producing to two", produce(written.at(0).holding(one), hidden.at(0).holding(one)))
	c.ask("fetching from two", fetch(t.at(0), written.at(0)))
	c.ask("committing to two", commit(g, t.at(0), written.at(0)))
	c.ask("subscribing to a hidden topic", s.consumerMember(s.name("h"), "m", hidden).join())
	c.ask("creating its own topic", createTopics(newTopic(s.missing("own").name, 1)))
	c.ask("deleting its own topic", deleteTopics(s.name("own")))
	c.ask("deleting a group that it reads", deleteGroups(g))
	s.do(deleteACLs(aclsOf(ann)))
	s.until("the permission is gone", func() bool {
		return c.do(fetch(t.at(0))).(*kmsg.FetchResponse).Topics[0].Partitions[0].ErrorCode != 0
	})
	c.ask("fetching after the revocation", fetch(t.at(0)))
}

func actAgainstDenials(s *session) {
	t, hidden, g := s.create("t", 1), s.create("hidden", 1), s.name("g")
	ann, c := s.newUser("ann")
	const all = kmsg.ACLOperationAll
	s.ask("granting and denying", createACLs(
		grant(ann, all, onTopic(t.name)), grant(ann, all, onTopic(hidden.name)), grant(ann, all, onGroup(g)),
		grant(ann, all, onGroup(s.name("h"))), grant(ann, kmsg.ACLOperationCreate, onTopic(s.name("new"))),
		deny(ann, kmsg.ACLOperationRead, onTopic(t.name)), deny("*", kmsg.ACLOperationDelete, prefixed(onTopic(t.name))),
		deny(ann, kmsg.ACLOperationDescribeConfigs, onTopic(t.name)), deny("*", all, onTopic(hidden.name)),
	))
	s.ask("those of every user", describeACLs(aclsOf("*", func(f *aclFilter) { f.ResourceName = &hidden.name })))
	actOn(c, t, g)
	c.ask("producing to a hidden topic", produce(hidden.at(0).holding(records("a"))))
	c.ask("subscribing to a topic that it may not read", s.consumerMember(s.name("h"), "m", t).join())
	c.ask("creating a topic that it may not describe", createTopics(newTopic(s.missing("new").name, 1)))
}
