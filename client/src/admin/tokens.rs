//! Access tokens. Each call is about the tokens of `user`, or with `None` about the caller's own.

use std::time::SystemTime;

use corelog_protocol::Secret;
use corelog_protocol::credentials::{TokenHash, new_token};
use corelog_protocol::messages::{CreateToken, DeleteToken, ListTokens, TokenSummary};

use super::users::checked;
use crate::position::{from_timestamp, to_timestamp};
use crate::{Client, Result};

/// What is known of a token after it has been made.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TokenInfo {
    /// Tells it from the user's other tokens.
    pub name: String,
    /// When it ends.
    pub expires: SystemTime,
}

impl Client {
    /// Makes a token that logs in as `user`, or as the caller. The cluster keeps only its hash, so it is told once.
    pub async fn create_token(&self, user: Option<&str>, name: &str, expires: SystemTime) -> Result<Secret> {
        let (user, name, token) = (user.map(checked).transpose()?, checked(name)?, new_token());
        let (hash, expires) = (TokenHash::of(&token), to_timestamp(expires));
        self.write(|write| CreateToken { write, user, name, hash, expires }).await?;
        Ok(token)
    }

    /// Deletes a token of `user`, or of the caller, and ends the connections that logged in with it.
    pub async fn delete_token(&self, user: Option<&str>, name: &str) -> Result<()> {
        let (user, name) = (user.map(checked).transpose()?, checked(name)?);
        self.write(|write| DeleteToken { write, user, name }).await.map(drop)
    }

    /// The tokens of `user`, or of the caller, by name. Expired ones are among them.
    pub async fn list_tokens(&self, user: Option<&str>) -> Result<Vec<TokenInfo>> {
        let tokens = self.call(ListTokens { user: user.map(checked).transpose()? }).await?.items;
        let info = |TokenSummary { name, expires }| TokenInfo { name, expires: from_timestamp(expires) };
        Ok(tokens.into_iter().map(info).collect())
    }
}
