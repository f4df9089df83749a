//! What only the real back ends have: threads, signals, an end, and a kernel that may refuse them.

/// Makes a test for each driver of each `fn story<B: BackEnd>(options)`.
macro_rules! on_every_driver {
    ($($story:ident),* $(,)?) => {$(
        mod $story {
            use std::marker::PhantomData;

            use corelog_runtime::{BackEnd, Monoio, Native, Options};

            fn on<B: BackEnd>(_: PhantomData<Native<B>>, options: Options) {
                super::$story::<B>(options);
            }

            #[test]
            fn io_uring() {
                on(PhantomData::<Monoio>, Options::default());
            }

            #[test]
            fn epoll() {
                on(PhantomData::<Monoio>, Options { epoll: true, buffered_files: false });
            }

            #[test]
            fn buffered_files() {
                on(PhantomData::<Monoio>, Options { epoll: false, buffered_files: true });
                on(PhantomData::<Monoio>, Options { epoll: true, buffered_files: true });
                #[cfg(feature = "glommio")]
                on(PhantomData::<corelog_runtime::Glommio>, Options { epoll: false, buffered_files: true });
            }

            #[cfg(feature = "glommio")]
            #[test]
            fn glommio() {
                on(PhantomData::<corelog_runtime::Glommio>, Options::default());
            }
        }
    )*};
}

mod startup;
mod stories;
