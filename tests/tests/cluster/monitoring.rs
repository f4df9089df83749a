//! What a scrape shows, and what it costs.
