//! One core of a Corelog node at work.
