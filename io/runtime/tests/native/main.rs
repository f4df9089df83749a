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
                on(PhantomData::<Monoio>, Options::default().with_epoll());
            }

            #[test]
            fn buffered_files() {
                on(PhantomData::<Monoio>, Options::default().with_buffered_files());
                on(PhantomData::<Monoio>, Options::default().with_epoll().with_buffered_files());
                #[cfg(feature = "glommio")]
                on(PhantomData::<corelog_runtime::Glommio>, Options::default().with_buffered_files());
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
