//! Stories and seeded runs. Both use one simulated world, which checks safety after every step.

mod host;
mod referee;
mod seeded;
mod world;
