//! Clusters that grow, shrink and balance.

mod balance;
mod departures;
mod fixture;
mod growth;
mod load;
mod moves;
mod stalls;
mod stopping;
