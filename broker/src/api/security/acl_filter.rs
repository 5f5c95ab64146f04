//! The filter by which ACLs are chosen for describing and for deleting.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::protocol::StrBytes;
use ottla_zk_schema::acls::{Entry, Kind, Operation, Pattern, Permission, Resource, WILDCARD};

use crate::api::outcome::{Outcome, refusal};

const ANY: i8 = 1;
/// As a pattern: every ACL that bears on the resource of that name.
const MATCH: i8 = 2;

pub(super) struct Filter(DeleteAclsFilter);

impl Filter {
    pub fn new(fields: DeleteAclsFilter) -> Outcome<Self> {
        let is_known = (fields.resource_type_filter == ANY
            || Kind::from_code(fields.resource_type_filter).is_some())
            && (matches!(fields.pattern_type_filter, ANY | MATCH)
                || Pattern::from_code(fields.pattern_type_filter).is_some())
            && (fields.operation == ANY || Operation::from_code(fields.operation).is_some())
            && (fields.permission_type == ANY || Permission::from_code(fields.permission_type).is_some());
        let unknown = || {
            refusal(
                ResponseError::InvalidRequest,
                "the filter has an unknown type, pattern, operation or permission",
            )
        };
        is_known.then_some(Self(fields)).ok_or_else(unknown)
    }

    pub fn takes_resource(&self, resource: &Resource) -> bool {
        let DeleteAclsFilter { resource_type_filter, resource_name_filter, pattern_type_filter, .. } =
            &self.0;
        let fits_name = match (*pattern_type_filter, resource_name_filter, resource.pattern) {
            (MATCH, Some(name), Pattern::Prefixed) => name.starts_with(&resource.name),
            (MATCH, name, _) => resource.name == WILDCARD || text_fits(name, &resource.name),
            (pattern, name, _) => {
                code_fits(pattern, resource.pattern as i8) && text_fits(name, &resource.name)
            }
        };
        fits_name && code_fits(*resource_type_filter, resource.kind as i8)
    }

    pub fn takes_entry(&self, entry: &Entry) -> bool {
        text_fits(&self.0.principal_filter, &entry.principal)
            && text_fits(&self.0.host_filter, &entry.host)
            && code_fits(self.0.operation, entry.operation as i8)
            && code_fits(self.0.permission_type, entry.permission as i8)
    }
}

fn code_fits(wanted: i8, code: i8) -> bool {
    wanted == ANY || wanted == code
}

fn text_fits(wanted: &Option<StrBytes>, text: &str) -> bool {
    wanted.as_deref().is_none_or(|wanted| wanted == text)
}
