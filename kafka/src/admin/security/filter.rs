//! Which ACLs a request to describe or to delete them means.

use corelog_metadata::{Access, User};
use corelog_protocol::Privilege;
use kafka_protocol::messages::DescribeAclsRequest;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;

use super::binding::{ALLOW, Binding, LITERAL, PREFIXED, ResourcePattern, USER_PREFIX, WILDCARD, bindings_of};
use super::{Refusal, invalid};

/// In any of a filter's numbers.
const ANY: i8 = 1;
/// As a pattern type: every ACL that applies to the named resource.
const MATCH: i8 = 2;

// The highest of each of Kafka's numbers.
const LAST_RESOURCE_TYPE: i8 = 7;
const LAST_OPERATION: i8 = 15;

pub(super) struct Filter(pub DeleteAclsFilter);

impl From<DescribeAclsRequest> for Filter {
    fn from(request: DescribeAclsRequest) -> Self {
        let filter = DeleteAclsFilter::default()
            .with_resource_type_filter(request.resource_type_filter)
            .with_resource_name_filter(request.resource_name_filter)
            .with_pattern_type_filter(request.pattern_type_filter)
            .with_principal_filter(request.principal_filter)
            .with_host_filter(request.host_filter);
        Self(filter.with_operation(request.operation).with_permission_type(request.permission_type))
    }
}

impl Filter {
    /// The ACLs that it matches. One comes twice if two privileges amount to it.
    pub fn find<'a>(&self, access: &'a Access) -> Result<Vec<(Binding<'a>, &'a Privilege)>, Refusal> {
        let Self(filter) = self;
        let numbers = [
            (filter.resource_type_filter, LAST_RESOURCE_TYPE),
            (filter.pattern_type_filter, PREFIXED),
            (filter.operation, LAST_OPERATION),
            (filter.permission_type, ALLOW),
        ];
        if numbers.into_iter().any(|(number, last)| !(ANY..=last).contains(&number)) {
            return Err(invalid("the filter has an unknown type or operation; give a known one, or `any`"));
        }
        let is_possible = matches!(filter.permission_type, ANY | ALLOW)
            && filter.host_filter.as_deref().is_none_or(|host| host == WILDCARD);
        let users: Vec<&User> = match filter.principal_filter.as_deref() {
            _ if !is_possible => Vec::new(),
            Some(principal) => Vec::from_iter(principal.strip_prefix(USER_PREFIX).and_then(|it| access.user_named(it))),
            None => access.users().collect(),
        };
        let matches = |acl: &Binding| [ANY, acl.operation].contains(&filter.operation) && self.covers(acl.resource);
        Ok(users.into_iter().flat_map(bindings_of).filter(|(acl, _)| matches(acl)).collect())
    }

    fn covers(&self, ResourcePattern { kind, name, pattern }: ResourcePattern) -> bool {
        let Self(filter) = self;
        let is_named = |wanted: &str| match (filter.pattern_type_filter, pattern) {
            (MATCH, LITERAL) => name == wanted || name == WILDCARD,
            (MATCH, _) => wanted.starts_with(name),
            _ => name == wanted,
        };
        [ANY, kind].contains(&filter.resource_type_filter)
            && [ANY, MATCH, pattern].contains(&filter.pattern_type_filter)
            && filter.resource_name_filter.as_deref().is_none_or(is_named)
    }
}
