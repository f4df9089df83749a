//! Clusters that grow, shrink and balance.
