//! The parts of an open store, wired together for the store's methods and for the tasks that need most of them.

use std::cell::RefCell;
use std::rc::Rc;

use corelog_runtime::Io;

use crate::checkpointer::Checkpointer;
use crate::context::Context;
use crate::format::checkpoint::BlockEnd;
use crate::log_files::LogFiles;
use crate::manifest::Manifest;
use crate::open_files::OpenFiles;
use crate::read::Reads;
use crate::space::Space;
use crate::writer::Writer;

pub(crate) struct Parts<I: Io> {
    pub ctx: Rc<Context<I>>,
    pub manifest: Rc<Manifest<I>>,
    pub space: Rc<Space<I>>,
    pub log_files: Rc<LogFiles<I>>,
    pub writer: Rc<RefCell<Writer<I>>>,
    pub reads: Rc<Reads<I>>,
    pub checkpointer: Rc<Checkpointer<I>>,
}

impl<I: Io> Parts<I> {
    /// The last three arguments are those of [`Writer::new`].
    pub fn new(manifest: Manifest<I>, end: BlockEnd, needs_mark: bool, held_mark: Option<u64>) -> Self {
        let (ctx, manifest, open) = (manifest.ctx.clone(), Rc::new(manifest), Rc::new(RefCell::new(OpenFiles::new())));
        let space = Rc::new(Space::new(ctx.clone(), open.clone()));
        let log_files = Rc::new(LogFiles { ctx: ctx.clone(), space: space.clone(), manifest: manifest.clone(), open });
        let writer = Rc::new(RefCell::new(Writer::new(log_files.clone(), end, needs_mark, held_mark)));
        let reads = Rc::new(Reads::new(ctx.clone(), writer.clone()));
        let checkpointer = Rc::new(Checkpointer::new(log_files.clone(), writer.clone()));
        Self { ctx, manifest, space, log_files, writer, reads, checkpointer }
    }
}
