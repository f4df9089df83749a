//! Clusters that grow, shrink and balance.

mod balance;
mod departures;
mod growth;
mod load;
mod moves;
mod scene;
mod stalls;
mod stopping;
