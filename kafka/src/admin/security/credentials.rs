//! DescribeUserScramCredentials and AlterUserScramCredentials.

use corelog_metadata::{User, View};
use corelog_protocol::credentials::{Mechanism, SaltedPassword, Salting, Verifier};
use corelog_protocol::messages::SetVerifier;
use corelog_protocol::{Request, Right, ServerError, check_name};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse, DescribeUserScramCredentialsRequest,
    DescribeUserScramCredentialsResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::{Refusal, check_sees_users, create_if_missing, fresh_view, refusal, write};
use crate::Context;
use crate::admin::distinct;
use crate::names::text;

/// Kafka's number for each.
const MECHANISMS: [(i8, Mechanism); 2] = [(1, Mechanism::Sha256), (2, Mechanism::Sha512)];

/// One item of a request to alter.
struct Change {
    user: StrBytes,
    mechanism: i8,
    /// `None` deletes.
    upsertion: Option<ScramCredentialUpsertion>,
}

pub(crate) async fn describe_credentials(
    cx: &Context,
    request: DescribeUserScramCredentialsRequest,
    _: i16,
) -> DescribeUserScramCredentialsResponse {
    let names: Vec<_> = request.users.into_iter().flatten().map(|user| user.name).collect();
    let asked = names.len();
    let outcome = fresh_view(cx).await.and_then(|view| describe(cx, &view, names));
    let (code, message) = Refusal::of(&outcome);
    let refused = DescribeUserScramCredentialsResult::default().with_error_code(code).with_error_message(None);
    let response = DescribeUserScramCredentialsResponse::default().with_error_code(code).with_error_message(message);
    response.with_results(outcome.unwrap_or_else(|_| vec![refused; asked]))
}

fn describe(
    cx: &Context,
    view: &View,
    mut names: Vec<StrBytes>,
) -> Result<Vec<DescribeUserScramCredentialsResult>, Refusal> {
    check_sees_users(cx, view, Right::Describe)?;
    if names.is_empty() {
        names = view.access.users().filter(|user| !credentials(user).is_empty()).map(|it| text(&it.name)).collect();
    }
    let result = |(name, once): (StrBytes, Result<(), Refusal>)| {
        let outcome = once.map_err(twice).and_then(|()| {
            let found = view.access.user_named(&name).map(credentials).filter(|found| !found.is_empty());
            found.ok_or_else(|| Refusal::new(Kafka::ResourceNotFound, "no such user has a password; check the name"))
        });
        let (code, message) = Refusal::of(&outcome);
        let result = DescribeUserScramCredentialsResult::default().with_user(name).with_error_code(code);
        result.with_error_message(message).with_credential_infos(outcome.unwrap_or_default())
    };
    Ok(distinct(names, Clone::clone).into_iter().map(result).collect())
}

fn credentials(user: &User) -> Vec<CredentialInfo> {
    let info = |(number, mechanism)| {
        Some(CredentialInfo::default().with_mechanism(number).with_iterations(user.iterations(mechanism)? as i32))
    };
    MECHANISMS.into_iter().filter_map(info).collect()
}

pub(crate) async fn alter_credentials(
    cx: &Context,
    request: AlterUserScramCredentialsRequest,
    _: i16,
) -> AlterUserScramCredentialsResponse {
    let deletions =
        request.deletions.into_iter().map(|it| Change { user: it.name, mechanism: it.mechanism, upsertion: None });
    let upsertions = request.upsertions.into_iter();
    let upsertions =
        upsertions.map(|it| Change { user: it.name.clone(), mechanism: it.mechanism, upsertion: Some(it) });
    let mut changes = distinct(deletions.chain(upsertions).collect(), |change| change.user.clone());
    let ready = fresh_view(cx).await.map(|view| {
        // The caller's own comes last, since that ends its login.
        let own = view.access.user(cx.user).map(|user| user.name.as_str());
        changes.sort_by_key(|(change, _)| Some(change.user.as_str()) == own);
    });
    let mut results = Vec::new();
    for (change, once) in changes {
        let outcome = async { ready.clone().and(once.map_err(twice)).map(|()| alter(cx, &change))?.await }.await;
        let (code, message) = Refusal::of(&outcome);
        let result = AlterUserScramCredentialsResult::default().with_user(change.user);
        results.push(result.with_error_code(code).with_error_message(message));
    }
    AlterUserScramCredentialsResponse::default().with_results(results)
}

async fn alter(cx: &Context, Change { user, mechanism, upsertion }: &Change) -> Result<(), Refusal> {
    let unacceptable = |error| Refusal::new(Kafka::UnacceptableCredential, error);
    check_name(user).map_err(unacceptable)?;
    let Some((_, mechanism)) = MECHANISMS.into_iter().find(|(number, _)| number == mechanism) else {
        let text = "the mechanism is unknown; use SCRAM-SHA-256 or SCRAM-SHA-512";
        return Err(Refusal::new(Kafka::UnsupportedSaslMechanism, text));
    };
    let verifier = upsertion.as_ref().map(|it| verifier(mechanism, it)).transpose().map_err(unacceptable)?;
    let set = SetVerifier { write: cx.write_id(), user: user.to_string(), mechanism, verifier };
    Request::from(set.clone()).check_format(cx.view().format()).map_err(refusal)?;
    if set.verifier.is_some() {
        create_if_missing(cx, user).await?;
    }
    write(cx, set).await
}

/// The salted password could log in, so it goes no further than this.
fn verifier(mechanism: Mechanism, upsertion: &ScramCredentialUpsertion) -> Result<Verifier, ServerError> {
    let salting = Salting { salt: upsertion.salt.to_vec(), iterations: upsertion.iterations.try_into().unwrap_or(0) };
    let verifier = Verifier::salted(&SaltedPassword::from_bytes(mechanism, &upsertion.salted_password)?, salting);
    verifier.check(mechanism).map(|()| verifier)
}

fn twice(_: Refusal) -> Refusal {
    Refusal::new(Kafka::DuplicateResource, "the request names this user twice; send one request for each change")
}
