//! Logins, ACLs and credentials, on a broker that has neither SASL nor an authorizer.

use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::describe_user_scram_credentials_request::UserName;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use ottla_tests::text;

use super::side::Side;

fn at_each_version<R: Request<Response: std::fmt::Debug>>(side: &mut Side, request: R) {
    side.versions::<R>().for_each(|version| drop(side.ask("with no security", &request, version)));
}

pub fn run(side: &mut Side) {
    at_each_version(side, SaslHandshakeRequest::default().with_mechanism(text("PLAIN")));
    at_each_version(side, SaslAuthenticateRequest::default());
    at_each_version(
        side,
        DescribeAclsRequest::default().with_resource_type_filter(1).with_operation(1).with_permission_type(1),
    );
    let acl = create_acls_request::AclCreation::default().with_resource_type(2).with_resource_name(text("t"));
    let acl =
        acl.with_principal(text("User:a")).with_host(text("*")).with_operation(3).with_permission_type(3);
    at_each_version(side, CreateAclsRequest::default().with_creations(vec![acl]));
    let filter = delete_acls_request::DeleteAclsFilter::default().with_resource_type_filter(1);
    at_each_version(
        side,
        DeleteAclsRequest::default().with_filters(vec![filter.with_operation(1).with_permission_type(1)]),
    );

    let set = |name: &str, mechanism, iterations| {
        let new = ScramCredentialUpsertion::default().with_name(text(name)).with_mechanism(mechanism);
        new.with_iterations(iterations).with_salt("salt".into()).with_salted_password("salted".into())
    };
    let unset =
        |mechanism| ScramCredentialDeletion::default().with_name(text("a/b")).with_mechanism(mechanism);
    for (case, upsertions, deletions) in [
        ("a credential", vec![set("a/b", 1, 5000)], vec![]),
        ("too few iterations", vec![set("a/b", 2, 10)], vec![]),
        ("an unknown mechanism", vec![set("a/b", 9, 5000)], vec![]),
        ("no name", vec![set("", 1, 5000)], vec![]),
        ("one credential twice", vec![set("a/b", 1, 5000)], vec![unset(1)]),
        ("one that it lacks", vec![], vec![unset(2)]),
    ] {
        side.ask(
            case,
            &AlterUserScramCredentialsRequest::default()
                .with_upsertions(upsertions)
                .with_deletions(deletions),
            0,
        );
    }
    for (case, names) in
        [("all", &[][..]), ("a user", &["a/b"]), ("a stranger", &["c"]), ("one twice", &["a/b", "a/b"])]
    {
        let users = names.iter().map(|name| UserName::default().with_name(text(name)));
        side.ask(case, &DescribeUserScramCredentialsRequest::default().with_users(Some(users.collect())), 0);
    }
}
