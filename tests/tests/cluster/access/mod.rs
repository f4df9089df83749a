//! Who gets in, and what each operation takes.

mod cases;
mod logins;
mod plain;
mod rebuild;
mod table;
