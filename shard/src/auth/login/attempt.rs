//! One connection's login.

use std::mem;
use std::rc::Rc;
use std::time::Duration;

use corelog_metadata::View;
use corelog_protocol::credentials::{
    MESSAGE_BYTES, Mechanism, ServerChallenged, ServerStart, TokenHash, Verifier, is_token, wrong_password,
};
use corelog_protocol::messages::LoginStep;
use corelog_protocol::{ErrorCode, Principal, Revision, Secret, ServerError};
use corelog_runtime::{Io, give_way};

use super::audit::LoginSource;
use super::throttle::Source;
use super::{Accepted, LoginStatus, Logins};
use crate::context::AuthLease;

/// How long a refusal is held back. Meanwhile a node that is behind may hear of a new user or token.
const PAUSE: Duration = Duration::from_millis(200);
/// The same for a source that keeps failing, so that a flood of its logins spends its time waiting.
const LONG_PAUSE: Duration = Duration::from_secs(1);
/// The back-off while polling for a view or a hashing slot. The pauses add up to about a second.
const BACKOFF_MS: [u64; 9] = [2, 4, 8, 16, 32, 64, 128, 256, 512];

type Result<T> = std::result::Result<T, ServerError>;

/// One connection's login. It takes no step after a success or an error, and any step may be dropped.
pub struct LoginAttempt<I: Io> {
    logins: Rc<Logins<I>>,
    origin: LoginSource,
    seen: Revision,
    began: Duration,
    stage: Stage,
    /// That of SCRAM's messages.
    mechanism: Mechanism,
}

enum Stage {
    Fresh,
    Challenged(ClaimedUser, Box<ServerChallenged>),
    Over,
}

/// The name that a client gave, and who it is if its password is right.
struct ClaimedUser {
    name: String,
    mechanism: Option<Mechanism>,
    principal: Option<Principal>,
}

/// A refusal whose reason may yet change. It is logged when it is dropped, so also if the step is.
struct Refusal<'a, I: Io> {
    attempt: &'a LoginAttempt<I>,
    user: Option<&'a str>,
    error: ServerError,
}

impl<I: Io> LoginAttempt<I> {
    pub(super) fn new(logins: Rc<Logins<I>>, origin: LoginSource) -> Self {
        Self {
            began: logins.io.now(),
            logins,
            origin,
            seen: Revision(0),
            stage: Stage::Fresh,
            mechanism: Mechanism::Sha512,
        }
    }

    /// The client has chosen this variant of SCRAM. Otherwise it is SHA-512.
    pub(crate) fn use_mechanism(&mut self, mechanism: Mechanism) {
        self.mechanism = mechanism;
    }

    /// The client has seen this revision, so the login waits briefly for it.
    pub fn has_seen(&mut self, revision: Revision) {
        self.seen = revision;
    }

    /// Takes one message of SCRAM, or a token.
    ///
    /// A node that stays behind the client goes by the users that it knows, for as long as its lease holds.
    pub async fn step(&mut self, step: LoginStep) -> Result<LoginStatus> {
        if matches!(self.stage, Stage::Fresh) {
            self.wait_for(|| self.leased_view().ok().filter(|view| view.revision() >= self.seen)).await;
            if let Err(error) = self.leased_view() {
                self.stage = Stage::Over;
                return Err(error);
            }
        }
        match (mem::replace(&mut self.stage, Stage::Over), step) {
            (Stage::Fresh, LoginStep::ScramFirst(message)) => {
                self.challenge(&message).await.map(LoginStatus::Challenge)
            }
            (Stage::Fresh, LoginStep::Token(token)) => self.token(&token).await.map(LoginStatus::Accepted),
            (Stage::Challenged(claimed, exchange), LoginStep::ScramFinal(message)) => {
                self.wait_for_throttle(&claimed).await?;
                let signature = exchange.finish(&message).map(Some);
                self.conclude(&claimed, "scram", signature).await.map(LoginStatus::Accepted)
            }
            _ => Err(self.refuse_malformed(out_of_order()).await),
        }
    }

    /// Takes a password as it is, or a token in its place. A token names its user, so `name` then counts for nothing.
    pub async fn plain(&mut self, name: &str, password: Secret) -> Result<Accepted> {
        if !matches!(mem::replace(&mut self.stage, Stage::Over), Stage::Fresh) {
            return Err(self.refuse_malformed(out_of_order()).await);
        } else if is_token(&password) {
            return self.token(&password).await;
        } else if name.len().max(password.expose().len()) > MESSAGE_BYTES {
            return Err(self.refuse_malformed(wrong_password()).await);
        }
        let (verifier, claimed) = self.look_up(name, None).await?;
        self.wait_for_throttle(&claimed).await?;
        let is_right = self.hash(&claimed, verifier, password).await?;
        self.conclude(&claimed, "plain", is_right.then_some(None).ok_or_else(wrong_password)).await
    }

    async fn challenge(&mut self, message: &str) -> Result<String> {
        let start = match ServerStart::read(message) {
            Ok(start) => start,
            Err(error) => return Err(self.refuse_malformed(error).await),
        };
        let (verifier, claimed) = self.look_up(start.user(), Some(self.mechanism)).await?;
        let (exchange, challenge) = start.challenge(verifier);
        self.stage = Stage::Challenged(claimed, Box::new(exchange));
        Ok(challenge)
    }

    async fn look_up(&self, name: &str, mechanism: Option<Mechanism>) -> Result<(Verifier, ClaimedUser)> {
        let (verifier, principal) = self.view().await?.access.verifier_of(name, mechanism)?;
        Ok((verifier, ClaimedUser { name: name.to_owned(), mechanism, principal }))
    }

    /// A token cannot be guessed, so a right one is never held back.
    async fn token(&self, token: &Secret) -> Result<Accepted> {
        let hash = TokenHash::of(token);
        let mut holder = self.view().await?.access.holder_of(&hash).ok_or_else(behind);
        if holder.is_err() {
            self.pause_for_source().await;
            let text = "the token is wrong, or has been deleted; check it, or create a new one";
            let wrong = || ServerError::new(ErrorCode::BadCredentials, text);
            holder = self.fresh_view().await.and_then(|view| view.access.holder_of(&hash).ok_or_else(wrong));
        }
        let principal = holder.map_err(|error| self.logged(None, error))?;
        self.accept(principal, "token", None).await
    }

    /// Waits for the throttle, before the password is looked at. To delay only the refusals would not slow a guesser
    /// who takes silence for one.
    async fn wait_for_throttle(&self, claimed: &ClaimedUser) -> Result<()> {
        let (io, guesser) = (&self.logins.io, self.source().trying(&claimed.name));
        let admit = || self.logins.limiter.records().throttle.admit(guesser, io.now());
        let Err(turn) = admit() else { return Ok(()) };
        // All who wait have the same turn. Refused together, they would come back together, and stall the shard.
        let refuse_at = io.now() + 2 * LONG_PAUSE;
        io.sleep_until(turn).await;
        if admit().is_ok() {
            return Ok(());
        }
        let text = "too many logins from this address have failed; correct the clients that fail, and retry";
        let error = self.logged(claimed.user(), ServerError::new(ErrorCode::Overloaded, text));
        io.sleep_until(refuse_at).await;
        Err(error)
    }

    async fn hash(&self, claimed: &ClaimedUser, verifier: Verifier, password: Secret) -> Result<bool> {
        let limiter = &self.logins.limiter;
        let known_or_ticket = self.wait_for(|| {
            let hashing = &mut limiter.records().hashing;
            match claimed.principal {
                Some(principal) if hashing.knows(principal, &password) => Some(None),
                _ => hashing.ticket(self.source()).map(Some),
            }
        });
        let busy = || ServerError::new(ErrorCode::Overloaded, "too many passwords are waiting to be checked; retry");
        let Some(ticket) = known_or_ticket.await.ok_or_else(busy)? else { return Ok(true) };
        let job = move || {
            let _held = ticket;
            verifier.matches(&password, give_way).then_some(password)
        };
        let right = self.logins.io.compute(job).await.map_err(|_| busy())?;
        if let (Some(principal), Some(password)) = (claimed.principal, &right) {
            limiter.records().hashing.remember(principal, password);
        }
        Ok(right.is_some())
    }

    /// Ends a login by password, whose check has given a signature or an error.
    async fn conclude(&self, claimed: &ClaimedUser, method: &str, checked: Result<Option<String>>) -> Result<Accepted> {
        let error = match (checked, claimed.principal) {
            (Ok(signature), Some(principal)) => {
                self.logins
                    .limiter
                    .records()
                    .throttle
                    .forgive(self.source().trying(&claimed.name), self.logins.io.now());
                return self.accept(principal, method, signature).await;
            }
            (checked, _) => checked.err().unwrap_or_else(wrong_password),
        };
        let mut refusal = Refusal { attempt: self, user: claimed.user(), error };
        self.sleep(PAUSE).await;
        match self.fresh_view().await.and_then(|view| view.access.verifier_of(&claimed.name, claimed.mechanism)) {
            Ok((_, principal)) if principal == claimed.principal => {}
            Ok(_) => refusal.error = user_changed(),
            Err(error) => refusal.error = error,
        }
        Err(refusal.error.clone())
    }

    /// The secret was right, so the client may be told that it has expired or that its user is locked.
    async fn accept(&self, principal: Principal, method: &str, signature: Option<String>) -> Result<Accepted> {
        let view = self.view().await?;
        let user = view.access.user(principal.user);
        let check = |view: &View| view.check_login(principal, self.logins.shared.cluster_time(&self.logins.io));
        if let Err(mut error) = check(&view) {
            if error.code == ErrorCode::LoginRevoked {
                error.code = ErrorCode::BadCredentials;
            }
            let name = user.map(|user| user.name.clone());
            let mut refusal = Refusal { attempt: self, user: name.as_deref(), error };
            drop(view);
            self.pause_for_source().await;
            match self.fresh_view().await {
                Ok(view) if check(&view).is_err() => {}
                Ok(_) => refusal.error = user_changed(),
                Err(error) => refusal.error = error,
            }
            return Err(refusal.error.clone());
        }
        let user = user.expect("a login that holds has a user");
        self.origin.log_success(&self.logins.limiter, &user.name, method);
        Ok(Accepted { principal, user: user.name.clone(), home: user.home.clone(), signature })
    }

    /// Refuses a malformed login, which has guessed no password.
    async fn refuse_malformed(&self, error: ServerError) -> ServerError {
        let error = self.logged(None, error);
        self.pause_for_source().await;
        error
    }

    async fn pause_for_source(&self) {
        let is_rare = self.logins.limiter.records().throttle.tolerate(self.source(), self.logins.io.now());
        self.sleep(if is_rare { PAUSE } else { LONG_PAUSE }).await;
    }

    async fn view(&self) -> Result<Rc<View>> {
        let look = || self.leased_view().ok().filter(|view| view.access.requires_login());
        self.wait_for(look).await.ok_or_else(|| self.leased_view().err().unwrap_or_else(behind))
    }

    fn leased_view(&self) -> Result<Rc<View>> {
        let view = self.logins.cluster.current().ok_or_else(behind)?;
        if self.logins.cluster.lease().holds(self.logins.io.now()) { Ok(view) } else { Err(AuthLease::refusal()) }
    }

    /// A view that has every change from before this login. No other can tell that a secret is wrong, and not new.
    async fn fresh_view(&self) -> Result<Rc<View>> {
        let cluster = &self.logins.cluster;
        let is_fresh = |view: &Rc<View>| cluster.lease().covers(self.began) && view.revision() >= self.seen;
        self.wait_for(|| cluster.current().filter(is_fresh)).await.ok_or_else(behind)
    }

    async fn wait_for<T>(&self, look: impl Fn() -> Option<T>) -> Option<T> {
        for pause in BACKOFF_MS {
            if let Some(found) = look() {
                return Some(found);
            }
            self.sleep(Duration::from_millis(pause)).await;
        }
        look()
    }

    fn logged(&self, user: Option<&str>, error: ServerError) -> ServerError {
        self.origin.log_failure(&self.logins, user, &error);
        error
    }

    async fn sleep(&self, pause: Duration) {
        self.logins.io.sleep_until(self.logins.io.now() + pause).await;
    }

    fn source(&self) -> Source {
        Source::of(self.origin.address)
    }
}

impl<I: Io> Drop for Refusal<'_, I> {
    fn drop(&mut self) {
        self.attempt.origin.log_failure(&self.attempt.logins, self.user, &self.error);
    }
}

impl ClaimedUser {
    fn user(&self) -> Option<&str> {
        self.principal.map(|_| self.name.as_str())
    }
}

fn behind() -> ServerError {
    let text = "this node has not yet caught up with the cluster's users; retry, and check that a majority is up";
    ServerError::new(ErrorCode::Unavailable, text)
}

fn user_changed() -> ServerError {
    ServerError::new(ErrorCode::Unavailable, "the user changed during the login; log in again")
}

fn out_of_order() -> ServerError {
    let text = "the messages of the login are out of order; send a token, or SCRAM's first and then its final message";
    ServerError::new(ErrorCode::Malformed, text)
}
