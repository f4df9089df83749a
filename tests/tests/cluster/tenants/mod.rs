//! Users who share a cluster: what each may do and take, and how soon a revocation reaches it.

mod audit;
mod boundaries;
mod cut_off;
mod expiry;
mod fixture;
mod metrics;
mod quotas;
mod revocation;
mod root;
mod shares;
