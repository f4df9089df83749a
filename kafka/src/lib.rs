//! Serves Kafka's protocol with Corelog's operations.
