//! What every back end must do. Each story runs on monoio's io_uring, on its epoll with buffered files, on glommio if
//! that is built, and in the simulation.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use corelog_runtime::{Doorbell, Io};

/// Makes a test for each back end of each `async fn story(io, directory)`.
macro_rules! on_every_back_end {
    ($($story:ident),* $(,)?) => {$(
        mod $story {
            use corelog_runtime::sim::Simulation;
            use corelog_runtime::{Io, Monoio, Options};

            fn on_monoio(options: Options) {
                let directory = tempfile::tempdir().unwrap();
                Monoio::run_with(options, |io| super::$story(io, directory.path())).unwrap();
            }

            #[test]
            fn io_uring() {
                on_monoio(Options::default());
            }

            #[test]
            fn epoll() {
                on_monoio(Options { epoll: true, buffered_files: true });
            }

            #[cfg(feature = "glommio")]
            #[test]
            fn glommio() {
                let directory = tempfile::tempdir().unwrap();
                corelog_runtime::Glommio::run(|io| super::$story(io, directory.path())).unwrap();
            }

            #[test]
            fn simulation() {
                for seed in 0..5 {
                    let sim = Simulation::new(seed);
                    let io = sim.add_host([10, 0, 0, 1].into()).io();
                    let directory = std::path::Path::new("/data");
                    sim.block_on(io.create_dir(directory)).unwrap();
                    sim.block_on(super::$story(io, directory));
                }
            }
        }
    )*};
}

mod files;
mod sockets;
mod tasks;

const MOMENT: Duration = Duration::from_millis(5);

/// Spawns `task` now, and returns the future of its output.
fn start<I: Io, T: 'static, F: Future<Output = T> + 'static>(
    io: &I,
    task: F,
) -> impl Future<Output = T> + use<I, T, F> {
    let (output, done) = (Rc::new(Cell::new(None)), Doorbell::new());
    let (place, bell) = (output.clone(), done.clone());
    io.spawn(async move {
        place.set(Some(task.await));
        bell.ring();
    });
    async move {
        done.wait().await;
        output.take().unwrap()
    }
}

async fn pause(io: &impl Io) {
    io.sleep_until(io.now() + MOMENT).await;
}
