//! TLS on every port, the peers' proof of membership, and connections that have not logged in.

mod clients;
mod files;
mod fixture;
mod peers;
mod strangers;
