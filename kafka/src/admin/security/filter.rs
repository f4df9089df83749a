//! Which ACLs a request to describe or to delete them means.

use corelog_metadata::Acls;
use corelog_protocol::Acl;
use kafka_protocol::messages::DescribeAclsRequest;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;

use super::binding::{ALLOW, LITERAL, PREFIXED, ResourcePattern, Streams, WILDCARD, permission_type, user_of};
use super::{Refusal, invalid};
use crate::authorized::operation_of;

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
    /// The ACLs of its principal.
    pub fn candidates<'a>(&self, acls: &'a Acls) -> Box<dyn ExactSizeIterator<Item = &'a Acl> + 'a> {
        match self.0.principal_filter.as_deref().map(user_of) {
            None => Box::new(acls.iter()),
            Some(Some(user)) => Box::new(acls.naming(user)),
            Some(None) => Box::new(std::iter::empty()),
        }
    }

    /// The ACLs that it matches.
    pub fn find<'a>(&self, streams: &Streams<'a>) -> Result<Vec<&'a Acl>, Refusal> {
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
        let matches = |acl: &&Acl| {
            [ANY, operation_of(acl.right)].contains(&filter.operation)
                && [ANY, permission_type(acl)].contains(&filter.permission_type)
                && filter.host_filter.as_deref().is_none_or(|host| host == WILDCARD)
                && self.covers(ResourcePattern::of(acl))
                && streams.show(acl)
        };
        Ok(self.candidates(streams.access.acls()).filter(matches).collect())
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
